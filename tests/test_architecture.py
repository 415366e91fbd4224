import ast
import re

from tests.helpers import ROOT

PACKAGE = ROOT / "pi0jax"


def documented_layers():
    """The rows of the table in docs/extending.md, lowest first."""
    layout = (ROOT / "docs" / "extending.md").read_text("utf-8").partition("## The layout")[2]
    cells = re.findall(r"^\| (`.*?) \|", layout, re.MULTILINE)
    return [re.findall(r"`(\w+)", cell) for cell in reversed(cells)]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_run_down_the_documented_table():
    rank = {name: row for row, names in enumerate(documented_layers()) for name in names}
    parts = {path.stem for path in PACKAGE.iterdir() if not path.name.startswith(("__", "py."))}
    assert parts == set(rank)
    upward = []
    for path in PACKAGE.glob("*/**/*.py"):
        own = path.relative_to(PACKAGE).parts[0]
        targets = {name.split(".")[1] for name in imports(path) if name.startswith("pi0jax.")}
        upward += [(path.name, x) for x in targets & (parts - {own}) if rank[x] >= rank[own]]
    assert upward == []


def test_one_module_compiles_and_one_touches_jaxs_internals():
    sources = {path.name: path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}
    jitting = {name for name, text in sources.items() if re.search(r"\.(filter_)?jit[(\n]", text)}
    assert jitting == {"compiled.py", "numerics.py"}  # the second for `subroutine` alone
    assert [name for name, text in sources.items() if "jax._src" in text] == ["internals.py"]
