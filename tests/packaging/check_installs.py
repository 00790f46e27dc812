"""Each way of installing runs the main job outside the checkout. `tox -e package` runs this."""

import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)  # by way of the sdist
    return next(folder.glob("*.whl")).as_uri()


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return "git+" + ROOT.as_uri().replace("://", "://localhost", 1)  # older pips demand a host


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_main_job_runs(source, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    scripts = tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    python = scripts / "python"
    requirement = f"pullback[examples] @ {source(tmp_path)}"
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", requirement, cwd=tmp_path)
    shutil.copy(ROOT / "examples" / "digits.py", tmp_path)

    assert "cpu" in run(scripts / "pullback", "info", cwd=tmp_path)
    output = run(python, "digits.py", "--device", "cpu", cwd=tmp_path)
    assert float(re.findall(r"([\d.]+)%", output)[-1]) > 95
