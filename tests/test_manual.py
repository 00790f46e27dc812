"""The manual: its Python runs and prints what it shows, and what it names or links to exists."""

import ast
import importlib
import inspect
import math
import os
import pkgutil
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
import types
from pathlib import Path

import numpy as np
import pytest

import pullback as pb
from pullback._registry.plugins import plugins

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
PACKAGES = "core", "backends", "plugins"
NOT_NAMES = {"pb.nme", "pullback.layout", "pullback.version"}  # a misspelling, and a file's keys
ALIASES = {"pb": "pullback", "ps": "pullback_scipy", "extend": "pullback.extend"}


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


def output_shown_on(page):
    """The lines of a `text` block straight after code, and the values in comments on a `print`."""
    text = page.read_text("utf-8")
    blocks = re.findall(r"^```\n\n```text\n(.*?)^```", text, re.M | re.S)
    values = re.findall(r"^print\(.*\)  # ((?:tensor\(|\[).*)$", code_of(page), re.M)
    return values + [line for line in "".join(blocks).splitlines() if "File " not in line]


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def links_of(page):
    """Each link within the repository, as a path and an anchor."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", re.sub(r"`[^`]*`", "", prose_of(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def rows_under(heading, page):
    """The cells of the first table after a heading."""
    section = prose_of(ROOT / page).partition(f"# {heading}\n")[2]
    table = re.search(r"^\|-.*\n((?:\|.*\n)+)", section, re.M)[1]
    return [row.strip("| ").split(" | ") for row in table.splitlines()]


def names_under(heading, page):
    cells = " ".join(row[0] for row in rows_under(heading, page))
    return re.findall(r"`(\w+)", cells)


def sources(*folders):
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    return "\n".join(path.read_text("utf-8") for path in paths)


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
    printed = run(script, cwd=tmp_path).splitlines()
    assert [line for line in output_shown_on(page) if line not in printed] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    links = links_of(page)
    assert [path for path, _ in links if not path.exists()] == []
    assert [(path.name, to) for path, to in links if to and to not in anchors_of(path)] == []


def test_the_pages_that_the_source_names_exist():
    named = re.findall(r"\bdocs/[\w-]+\.md", sources(*PACKAGES, "examples", "tests", "tools"))
    assert named
    assert {path for path in named if not (ROOT / path).exists()} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_what_it_names_exists(page):
    def exists(name):
        alias, _, rest = name.partition(".")
        try:
            pkgutil.resolve_name(f"{ALIASES.get(alias, alias)}.{rest}")
        except AttributeError:
            return False
        return True

    code = " ".join(re.findall(r"`([^`]*)`", prose_of(page)))
    names = re.findall(r"(?<![\w./])(?:pb|ps|extend|pullback\w*)(?:\.[A-Za-z]\w*)+", code)
    assert {name for name in names if not exists(name)} <= NOT_NAMES
    scripts = re.findall(r"\b(?:benchmarks|examples|tests|tools)/[\w/.-]+", code)
    assert {path for path in scripts if not (ROOT / path).exists()} <= {"examples/NAME.py"}


def test_the_environment_variables_are_those_that_the_source_reads():
    def variables(text):
        return set(re.findall(r"\bPULLBACK_[A-Z_]+", text))

    assert variables(" ".join(map(prose_of, PAGES))) == variables(sources(*PACKAGES))


def test_the_lists_are_complete():
    hooks = [name for name in vars(plugins.hook) if name.startswith("pullback_")]
    assert set(names_under("Hooks", "docs/plugins.md")) == set(hooks)
    assert set(names_under("Errors", "docs/semantics.md")) == set(pb.errors.__all__)
    packages = {name for name in public_modules() if "." not in name}
    assert set(names_under("What you install", "README.md")) == packages
    shown = {path for path, _ in links_of(ROOT / "docs" / "examples.md")}
    assert set((ROOT / "examples").glob("*.py")) - shown == set()


def test_the_layers_are_those_that_the_linter_enforces():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    contracts = settings["tool"]["importlinter"]["contracts"]
    layers = next(contract["layers"] for contract in contracts if "containers" in contract)
    depth = {name: n for n, layer in enumerate(layers) for name in re.findall(r"\w+", layer)}
    listed = names_under("Layers", "docs/architecture.md")
    assert listed == sorted(listed, key=depth.get)
    assert {path.parent.name for path in ROOT.glob("core/pullback/*/__init__.py")} <= set(listed)


@pytest.mark.parametrize(
    ("refused", "advised"), rows_under("Lines that you have to change", "docs/differentiate.md")
)
def test_the_lines_to_change_fail_and_both_ways_out_work(refused, advised):
    def module_with(line):
        """A user's function round the line, whose value is the line's own or else `a`."""
        line = line.strip("`")
        body = f"{line}; return a.sum()" if ";" in line else f"return np.sum({line})"
        module = types.ModuleType("a_users_module")
        vars(module).update(math=math, np=np, pb=pb)
        exec(f"def f(t): a, u = np.ones(2), 2 * t; {body}", vars(module))
        return module

    t = np.array([0.5, 2.0]) if "@" in advised else 0.5
    unedited = module_with(refused)
    slope = pb.jvp(module_with(advised).f, (t,), (t,))[1]
    assert slope == pytest.approx((unedited.f(t * 1.0001) - unedited.f(t * 0.9999)) / 0.0002)
    with pytest.raises((pb.errors.TrackingError, ValueError)) as caught:
        pb.grad(unedited.f)(t)
    assert isinstance(caught.value.__cause__ or caught.value, pb.errors.TrackingError)
    assert pb.jvp(pb.adopt(unedited)(unedited.f), (t,), (t,))[1] == slope


def public_modules():
    """Found from the source tree, where the reference starts from the installed package."""
    for root in PACKAGES:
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
    listed = {path for path, _ in links_of(ROOT / "README.md")}
    assert set(PAGES) - listed == {ROOT / "README.md"}
