import re
import runpy
import sys
from pathlib import Path

import pytest

import pullback as pb

SCRIPT = str(Path(__file__).parents[2] / "examples" / "digits.py")


@pytest.fixture
def digits(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [SCRIPT, *arguments])
        runpy.run_path(SCRIPT, run_name="__main__")
        return capsys.readouterr().out

    yield run
    pb.set_default_device(None)


def test_it_ends_above_95_percent(digits):
    assert float(re.search(r"accuracy: ([\d.]+)%", digits())[1]) > 95


def test_a_gpu_learns_as_the_cpu_does(digits, gpu):
    reports = [digits("--epochs", "1", "--device", name) for name in (gpu, "cpu")]
    assert f"on {gpu}" in reports[0]
    there, here = (float(re.search(r"loss ([\d.]+)", report)[1]) for report in reports)
    assert there == pytest.approx(here, rel=1e-2)


def test_a_missing_device_is_one_clear_line(digits):
    with pytest.raises(SystemExit, match="error: device 'cuda:99' is not available"):
        digits("--device", "cuda:99")
