"""The manual: its Python runs, its links lead somewhere, and its reference misses no name."""

import ast
import importlib
import inspect
import math
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


def links_of(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.S)
    return [page.parent / target for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose)]


def run(*arguments, **options):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name
)
def test_its_code_runs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(code_of(page), "utf-8")
    run(script, cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    assert [target for target in links_of(page) if not target.exists()] == []


def public_modules():
    """Found from the source tree, where the reference starts from the installed package."""
    for root in ("core", "backends", "plugins"):
        for path in sorted((ROOT / root).rglob("*.py")):
            parts = path.relative_to(ROOT / root).with_suffix("").parts
            parts = parts[:-1] if parts[-1] == "__init__" else parts
            if not any(part.startswith("_") for part in parts):
                yield ".".join(parts)


@pytest.fixture(scope="module")
def reference():
    pages = runpy.run_path(str(ROOT / "docs" / "_site" / "reference.py"))["pages"]
    return "\n".join(page.text for page in pages())


@pytest.mark.parametrize("name", list(public_modules()))
def test_the_reference_has_every_public_name(name, reference):
    module = importlib.import_module(name)
    submodules = {other.removeprefix(f"{name}.") for other in public_modules()}
    lazy = [n for n in dir(module) if n not in vars(module) and not n.startswith("_")]
    expected = {f"{name}.{member}" for member in {*module.__all__, *lazy} - submodules}
    assert expected
    assert expected - set(re.findall(r"\{#([\w.]+)\}", reference)) == set()


@pytest.mark.parametrize("name", list(public_modules()))
def test_public_functions_and_classes_have_docstrings(name):
    module = importlib.import_module(name)
    values = {member: getattr(module, member) for member in module.__all__}
    described = {k: v for k, v in values.items() if inspect.isroutine(v) or inspect.isclass(v)}
    assert [member for member, value in described.items() if not value.__doc__] == []


def test_the_reference_shows_real_signatures_and_docstrings(reference):
    import pullback as pb

    entry = reference.partition("{#pullback.checkpoint_loop}")[2].partition("\n## ")[0]
    (shown,) = ast.parse(
        "def " + re.search(r"```python\n(.*?)\n```", entry, re.S)[1] + ": ..."
    ).body
    assert [argument.arg for argument in shown.args.args] == ["step", "state", "steps"]
    assert [argument.arg for argument in shown.args.kwonlyargs] == ["every"]
    assert pb.checkpoint_loop.__doc__.splitlines()[0] in entry
    assert "{#pullback.Tensor.backward}" in reference


def test_the_site_builds_and_loads_nothing_from_other_hosts(tmp_path):
    pytest.importorskip("zensical")
    run(ROOT / "docs" / "_site" / "build.py", tmp_path)
    assert 'id="pullback.grad"' in (tmp_path / "api" / "pullback.html").read_text("utf-8")
    loads = r"""(?:<(?!a\b)\w+[^>]*\s(?:src|href)=|url\(|@import )["']?((?:https?:)?//[^"')]+)"""
    files = [path for path in tmp_path.rglob("*") if path.suffix in (".html", ".css", ".svg")]
    assert [url for path in files for url in re.findall(loads, path.read_text("utf-8"))] == []


@pytest.mark.parametrize("fault", [False, True])
def test_the_way_to_add_an_op(fault, tmp_path):
    """Follow CONTRIBUTING.md in a copy of the core. With a wrong rule, its check must fail."""
    steps = (ROOT / "CONTRIBUTING.md").read_text("utf-8").partition("## Adding an op")[2]
    shutil.copytree(ROOT / "core", tmp_path / "core")
    for path, code in re.findall(r"^```py\n# (\S+)\n(.*?)^```", steps, re.M | re.S):
        with (tmp_path / path).open("a", encoding="utf-8") as file:
            file.write(code.replace("-g *", "g *") if fault else code)
    check, listing = re.search(r"^```sh\n(.*)\npython (.*) >", steps, re.M).groups()
    unbuilt = {"PYTHONPATH": str(tmp_path / "core"), "PULLBACK_SPEEDUPS": "0"}
    options = {"env": os.environ | unbuilt, "cwd": tmp_path}
    if fault:
        with pytest.raises(AssertionError, match=r"FAILED +(special\.)?cosm1"):
            run("-m", *check.split(), "--quick", **options)
        return
    assert re.search(r"ok +(special\.)?cosm1", run("-m", *check.split(), **options))
    assert "| `cosm1` |" in run(*listing.split(), **options)
    slope = "import pullback, scipy.special; print(pullback.grad(scipy.special.cosm1)(1.0).item())"
    assert float(run("-c", slope, **options)) == pytest.approx(-math.sin(1))


def test_the_readme_lists_every_page():
    assert set(PAGES) - set(links_of(ROOT / "README.md")) == {ROOT / "README.md"}
