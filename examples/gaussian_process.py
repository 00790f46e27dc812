"""Fit a Gaussian process by its marginal likelihood, differentiating through `cholesky`.

Run `python examples/gaussian_process.py [plot.png]`. It needs SciPy and matplotlib.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import pullback as pb


def covariance(a, b, length, amplitude):
    return amplitude**2 * np.exp(-0.5 * ((a[:, None] - b) / length) ** 2)


def factorise(x, length, amplitude, noise):
    return np.linalg.cholesky(covariance(x, x, length, amplitude) + noise**2 * np.eye(len(x)))


def negative_log_likelihood(log_parameters, x, y):
    factor = factorise(x, *np.exp(log_parameters))
    whitened = np.linalg.solve(factor, y)
    return whitened @ whitened / 2 + np.sum(np.log(np.diag(factor)))


def predict(grid, x, y, length, amplitude, noise):
    """Give the posterior mean and standard deviation of the function."""
    factor = factorise(x, length, amplitude, noise)
    weights = np.linalg.solve(factor, covariance(x, grid, length, amplitude))
    return np.linalg.solve(factor, y) @ weights, np.sqrt(amplitude**2 - np.sum(weights**2, axis=0))


def signal(x):
    return np.sin(2 * x) + 0.3 * x


def main(path="gaussian_process.png"):
    rng = np.random.default_rng(0)
    x = rng.uniform(-4, 4, 80)
    y = signal(x) + rng.normal(scale=0.2, size=len(x))

    def objective(log_parameters):
        value, gradient = pb.value_and_grad(negative_log_likelihood)(log_parameters, x, y)
        return value.item(), gradient.numpy()

    fit = minimize(objective, np.zeros(3), method="L-BFGS-B", jac=True)
    parameters = np.exp(fit.x)
    # The curvature at the optimum says how well the data fix each parameter.
    curvature = pb.hessian(negative_log_likelihood)(fit.x, x, y).numpy()
    errors = parameters * np.sqrt(np.diag(np.linalg.inv(curvature)))
    for name, value, error in zip(
        ("length", "amplitude", "noise"), parameters, errors, strict=True
    ):
        print(f"{name:>9} = {value:.3f} +/- {error:.3f}")

    grid = np.linspace(-5, 5, 300)
    mean, deviation = predict(grid, x, y, *parameters)
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(grid, mean - 2 * deviation, mean + 2 * deviation, alpha=0.2, label="95%")
    axes.plot(grid, mean, label="posterior mean")
    axes.plot(grid, signal(grid), "--", label="true function")
    axes.plot(x, y, "k.", label="data")
    axes.set(xlabel="x", ylabel="y")
    axes.legend()
    figure.savefig(path)
    print(f"Saved {path}.")
    return parameters, errors


if __name__ == "__main__":
    main(*sys.argv[1:2])
