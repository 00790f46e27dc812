"""Recover a rod's conductivity from its temperatures, through a solver written in plain NumPy.

Run `python examples/heat_conductivity.py [plot.png]`. It needs SciPy and matplotlib.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import pullback as pb


def simulate(conductivity, start, steps):
    """Step the heat equation, with both ends held. Nothing here knows of pullback."""
    history = np.zeros_like(conductivity, shape=(steps, len(start)))
    history[0] = start
    for t in range(1, steps):
        u = history[t - 1].copy()
        flux = conductivity * np.diff(u)
        u[1:-1] += 0.2 * (flux[1:] - flux[:-1])
        history[t] = u
    return history


def main(path="heat_conductivity.png", cells=40, steps=120, iterations=60):
    nodes = np.linspace(0, 1, cells + 1)
    x = (nodes[1:] + nodes[:-1]) / 2
    truth = 1 + 0.8 * np.exp(-(((x - 0.3) / 0.1) ** 2)) - 0.5 * np.exp(-(((x - 0.7) / 0.1) ** 2))
    start = np.sin(5 * np.pi * nodes) + nodes
    noise = np.random.default_rng(0).normal(scale=0.005, size=(steps, cells + 1))
    measured = simulate(truth, start, steps) + noise

    def misfit(conductivity):
        error = simulate(conductivity, start, steps) - measured
        return np.sum(error**2) + 0.01 * np.sum(np.diff(conductivity) ** 2)

    def objective(conductivity):
        value, gradient = pb.value_and_grad(misfit)(conductivity)
        return value.item(), gradient.numpy()

    fit = minimize(
        objective,
        np.ones(cells),
        jac=True,
        bounds=[(0.1, 2.4)] * cells,  # the explicit steps are stable up to 2.5
        options={"maxiter": iterations},
    )
    worst = np.max(abs(fit.x - truth))

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    image = left.imshow(measured, origin="lower", aspect="auto", extent=(0, 1, 0, steps))
    figure.colorbar(image)
    left.set(title="Measured temperature", xlabel="position", ylabel="time step")
    right.plot(x, truth, label="true")
    right.plot(x, fit.x, ".", label="recovered")
    right.set(title="Conductivity", xlabel="position")
    right.legend()
    figure.savefig(path)
    print(f"Largest error after {fit.nit} iterations: {worst:.3f}. Saved {path}.")
    return worst


if __name__ == "__main__":
    main(*sys.argv[1:2])
