import ast

from tests.helpers import ROOT

# A layer may import from itself and from those before it. Other top-level modules are basics.
LAYERS = [
    {"_smoothing", "_summary", "_inputs"},
    {"_estimators"},
    {"_driver", "_result"},
    {"_estimate"},
    {"_fdr", "_bounds", "_compare", "_risk_table", "theory", "density"},
    {"_files", "_replicate"},
    {"simulate", "_public"},
    {"plot"},
    {"_cli", "__init__", "__main__"},
]


def layer(name):
    return next((rank for rank, names in enumerate(LAYERS, start=1) if name in names), 0)


def test_imports_run_one_way():
    upward = []
    for path in (ROOT / "pi0jax").rglob("*.py"):
        own = path.relative_to(ROOT / "pi0jax").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("pi0jax"):
                targets = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                upward += [(path.name, target) for target in targets if layer(target) > layer(own)]
    assert upward == []
