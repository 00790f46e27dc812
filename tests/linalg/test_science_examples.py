"""The examples find what their data were made from, and save a plot."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("matplotlib")
pytest.importorskip("scipy")


def main_of(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))["main"]


def test_heat_conductivity(tmp_path):
    worst = main_of("heat_conductivity")(tmp_path / "plot.png", cells=20, steps=40, iterations=25)
    assert worst < 0.15  # the first guess is out by 0.75
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_gaussian_process(tmp_path):
    parameters, errors = main_of("gaussian_process")(tmp_path / "plot.png")
    assert abs(parameters[2] - 0.2) < 2 * errors[2] < 0.05
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
