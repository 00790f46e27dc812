"""The examples find what their data were made from, and save a plot."""

import numpy as np
import pytest

from support.examples import names_of

approx_fprime = pytest.importorskip("scipy.optimize").approx_fprime


def test_heat_conductivity(plot):
    worst = names_of("heat_conductivity")["main"](plot, cells=20, steps=40, iterations=25)
    assert worst < 0.15  # the first guess is out by 0.75


def test_gaussian_process(plot):
    parameters, errors = names_of("gaussian_process")["main"](plot)
    assert abs(parameters[2] - 0.2) < 2 * errors[2] < 0.05


def test_wave_inversion(plot):
    main = names_of("wave_inversion")["main"]
    error = main(plot, cells=31, steps=200, frequencies=(2, 3), iterations=20)
    assert error < 0.04  # the first guess is out by 0.18


def test_coating(plot):
    assert names_of("coating")["main"](plot, samples=5, iterations=8) < 0.004  # one layer: 0.014


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sizes", "limit"),
    [
        ("lotka_volterra", {"duration": 5.0, "samples": 8}, 0.15),
        ("hierarchical_model", {"draws": 500}, 0.08),
        ("poisson_inverse", {"side": 40}, 0.15),
    ],
)
def test_the_examples_of_scipy(name, sizes, limit, plot):
    """They check their own gradients."""
    assert names_of(name)["main"](plot, **sizes) < limit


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


def test_state_space(plot):
    parameters, errors, readings = names_of("state_space")["main"](plot, steps=150)
    assert (abs(parameters - [25, 0.04, 0.3, 0.5, 1.2]) < 3 * errors).all()

    def gradient(x):
        return approx_fprime(x, dense_negative_log_likelihood, 1e-5, readings)

    assert abs(gradient(np.log(parameters))).max() < 0.01
    information = approx_fprime(np.log(parameters), gradient, 1e-3)
    want = parameters * np.sqrt(np.diag(np.linalg.inv(information)))
    np.testing.assert_allclose(errors, want, rtol=0.01)
