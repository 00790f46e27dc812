import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """Run an example for some steps, and give the figures that end its lines."""
    pytest.importorskip("matplotlib").use("Agg")

    def run(name, steps):
        plot = tmp_path / "plot.png"
        monkeypatch.setattr(sys, "argv", [name, "--steps", str(steps), "--plot", str(plot)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        assert plot.stat().st_size
        return [float(x) for x in re.findall(r": ([\d.]+)$", capsys.readouterr().out, re.M)]

    return run


def test_maml_learns_a_better_start(run):
    from_random, from_learnt = run("maml.py", 100)
    assert from_learnt < 0.8 * from_random


def test_training_with_clipping_learns_the_digits(run):
    pytest.importorskip("sklearn")
    assert run("per_sample_clipping.py", 50)[0] > 0.8
