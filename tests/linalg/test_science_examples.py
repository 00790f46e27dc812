"""The examples find what their data were made from, and save a plot."""

import runpy
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("matplotlib")
approx_fprime = pytest.importorskip("scipy.optimize").approx_fprime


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


def test_wave_inversion(tmp_path):
    main = main_of("wave_inversion")
    error = main(tmp_path / "plot.png", cells=31, steps=200, frequencies=(2, 3), iterations=20)
    assert error < 0.04  # the first guess is out by 0.18
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def dense_negative_log_likelihood(log_parameters, readings):
    """With no filter: all the readings of a stationary process are one Gaussian vector."""
    period, decay, kick, *noise = np.exp(log_parameters)
    lag = np.subtract.outer(*[np.arange(len(readings))] * 2)
    envelope = kick**2 / -np.expm1(-2 * decay) * np.exp(-decay * abs(lag))
    sensors, angle = np.array([[1.0, 0.0], [0.6, 0.8]]), 2 * np.pi / period * lag
    covariance = (
        np.kron(envelope * np.cos(angle), sensors @ sensors.T)
        + np.kron(envelope * np.sin(angle), sensors @ [[0, 1], [-1, 0]] @ sensors.T)
        + np.diag(np.tile(np.square(noise), len(readings)))
    )
    y = readings.ravel()
    return (y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(covariance)[1]) / 2


def test_state_space(tmp_path):
    parameters, errors, readings = main_of("state_space")(tmp_path / "plot.png", steps=150)
    assert (abs(parameters - [25, 0.04, 0.3, 0.5, 1.2]) < 3 * errors).all()

    def gradient(x):
        return approx_fprime(x, dense_negative_log_likelihood, 1e-5, readings)

    assert abs(gradient(np.log(parameters))).max() < 0.01
    information = approx_fprime(np.log(parameters), gradient, 1e-3)
    want = parameters * np.sqrt(np.diag(np.linalg.inv(information)))
    np.testing.assert_allclose(errors, want, rtol=0.01)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
