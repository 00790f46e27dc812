"""Each way of installing runs the main job outside the checkout: on each Python, and on a machine
with no C compiler.

`tox -e installs` runs every case. `tox -e package` runs only the sdist on the newest Python that is
installed, since the other environments install a wheel.
"""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
SOURCES = ["wheel", "sdist", "git"]

# A checker needs py.typed. jit warns if it has no compiler, or cannot build its C sources.
PACKAGE_DATA = """
import importlib.util, pathlib, shutil, warnings
import pullback as pb

for suffix in ["", "_numpy", "_cupy", "_nn", "_mpi", "_scipy", "_bridges"]:
    origin = importlib.util.find_spec("pullback" + suffix).origin
    assert pathlib.Path(origin).with_name("py.typed").exists(), suffix
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert pb.jit(pb.grad(lambda x: (x * x).sum()), pure=True)(pb.ones(3)).tolist() == [2, 2, 2]
said = [str(warning.message) for warning in caught]
assert ["compiler" in text for text in said] == ([] if shutil.which("cc") else [True]), said
"""


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def find_python(version):
    name = shutil.which(f"python{version}")
    command = [name] if name else ["py", f"-{version}"]  # the launcher of Windows
    if shutil.which(command[0]):
        found = subprocess.run(
            [*command, "-c", "import sys; print(sys.executable)"],
            env=os.environ | {"PYENV_VERSION": version},  # or pyenv's shim would refuse
            capture_output=True,
            text=True,
        )
        if found.returncode == 0:
            return found.stdout.strip()
    return None


def build(source, folder, python):
    """Give a URL for the last commit. Each case builds in its own clone, as they run at once."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    if source == "git":
        return "git+" + ROOT.as_uri().replace("://", "://localhost", 1)  # older pips demand a host
    run("git", "clone", "--quiet", ROOT, "clone", cwd=folder)
    if source == "wheel":  # which serves only the Python that built it
        run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", "./clone", cwd=folder)
    else:
        run(sys.executable, "-m", "build", "--sdist", "--outdir", "dist", "clone", cwd=folder)
    shutil.rmtree(folder / "clone", ignore_errors=True)
    [built] = (folder / "dist").iterdir()
    return built.as_uri()


def cases():
    newest = next(filter(find_python, PYTHONS[::-1]), None)
    for case in itertools.product(PYTHONS, SOURCES):
        yield pytest.param(*case, True, id="-".join(case) + "-quick" * (case == (newest, "sdist")))
    for source in SOURCES:
        yield pytest.param(newest, source, False, id=f"{newest}-{source}-no-compiler")


def hide_all_programs_but_git(folder, monkeypatch):
    folder.mkdir()
    (folder / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("CC", raising=False)


@pytest.mark.parametrize(("version", "source", "has_compiler"), list(cases()))
def test_the_main_job_runs(version, source, has_compiler, tmp_path, monkeypatch):
    monkeypatch.delenv("PULLBACK_SPEEDUPS", raising=False)
    monkeypatch.setenv("PULLBACK_CACHE_DIR", str(tmp_path / "kernels"))
    run(
        find_python(version) or pytest.skip(f"Python {version} is not installed"),
        "-m",
        "venv",
        "env",
        cwd=tmp_path,
    )
    scripts = tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    python = scripts / "python"
    requirement = f"pullback[examples] @ {build(source, tmp_path, python)}"
    if not has_compiler:
        hide_all_programs_but_git(tmp_path / "bin", monkeypatch)
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", requirement, cwd=tmp_path)
    shutil.copy(ROOT / "examples" / "digits.py", tmp_path)

    info = run(scripts / "pullback", "info", cwd=tmp_path)
    assert "cpu" in info
    assert f" {version}." in info
    assert ("not built" in info) == (not has_compiler and source != "wheel")
    output = run(python, "digits.py", "--device", "cpu", cwd=tmp_path)
    assert float(re.findall(r"([\d.]+)%", output)[-1]) > 95
    run(python, "-W", "error", "-c", PACKAGE_DATA, cwd=tmp_path)
