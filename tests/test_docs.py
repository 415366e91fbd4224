"""Every example in the README, the docs and the notebooks runs."""

import os
import re
import shlex
import shutil

import pytest

import pi0jax
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW = ("covariates", "densities", "gradients", "pooling", "recipes", "sweeps")


def _case(page):
    return pytest.param(page, id=page.name, marks=pytest.mark.slow if page.stem in SLOW else ())


@pytest.mark.parametrize("page", [_case(page) for page in PAGES])
def test_the_examples_run_and_the_links_lead_somewhere(page, run, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    text, names = page.read_text("utf-8"), {"__name__": "example"}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "toml":
            (tmp_path / "config.toml").write_text(code)
        elif language == "sh":
            for line in re.findall(r"^pi0jax (.*)", code, re.M):
                outcome = run(*shlex.split(line, comments=True))
                assert outcome.status == 0, outcome.err
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_the_api_page_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    for module in (pi0jax, pi0jax.density, pi0jax.plot, pi0jax.simulate, pi0jax.theory):
        assert [name for name in module.__all__ if not re.search(rf"`{name}\b", text)] == []


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem)
@pytest.mark.slow
def test_the_notebooks_run(path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("PI0JAX_SMALL", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, 4)
    nbclient.execute(notebook, cwd=str(path.parent), timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
