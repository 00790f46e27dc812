"""Fit the rates and the starting populations of a predator and its prey to noisy counts.

An event then finds the period of their cycle, and its gradient gives that a standard error.

Run `python examples/lotka_volterra.py [plot.png]`. It needs SciPy and matplotlib.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import pullback as pb
import pullback_scipy as ps


def growth(t, populations, rates):
    prey, predators = populations
    birth, predation, death, feeding = rates
    return populations * pb.stack([birth - predation * predators, feeding * prey - death])


def simulate(parameters, times):
    return ps.odeint(growth, parameters["start"], times, (parameters["rates"],))


def period(parameters):
    """The time from one peak of the prey to the next."""
    peak = ps.Event(lambda *point: growth(*point)[0], terminal=True, direction=-1, count=2)
    _, peaks = ps.odeint(growth, parameters["start"], [0, 100], (parameters["rates"],), events=peak)
    return peaks.times[1] - peaks.times[0]


def main(path="lotka_volterra.png", duration=15.0, samples=40):
    truth = {"rates": np.array([1.0, 0.5, 0.8, 0.3]), "start": np.array([4.0, 1.0])}
    times = np.linspace(0, duration, samples)
    errors = np.random.default_rng(0).normal(scale=0.03, size=(samples, 2))
    counts = simulate(truth, times).numpy() * np.exp(errors)
    guess = {"rates": np.array([0.7, 0.3, 1.1, 0.5]), "start": counts[0]}

    def residuals(parameters):
        return pb.log(simulate(parameters, times) / counts)

    pb.testing.check_grads(lambda p: pb.sum(residuals(p) ** 2), (guess,), order=1, eps=1e-5)
    print("The gradient agrees with finite differences, in both modes.")
    fit = ps.least_squares(residuals, guess, bounds=(0, np.inf), ftol=1e-6)
    worst = np.max(abs(fit.x["rates"] / truth["rates"] - 1))

    cycle, slopes = pb.value_and_grad(period)(fit.x)
    slope = np.concatenate(pb.tree.flatten(slopes)[0])
    variance = 2 * fit.cost / (counts.size - slope.size)
    error = np.sqrt(variance * slope @ np.linalg.solve(fit.jac.T @ fit.jac, slope))
    print(f"The period is {cycle:.3f} ± {error:.3f}, and the true one is {period(truth):.3f}.")

    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    fine = np.linspace(0, duration, 200)
    for i, curve in enumerate(simulate(fit.x, fine).numpy().T):
        axes.plot(times, counts[:, i], ".", color=f"C{i}")
        axes.plot(fine, curve, color=f"C{i}", label=("prey", "predators")[i])
    axes.set(title="Counts and the fitted model", xlabel="time", ylabel="population")
    axes.legend()
    figure.savefig(path)
    print(f"Rates {fit.x['rates'].round(3)}, at most {worst:.1%} from the truth. Saved {path}.")
    return worst


if __name__ == "__main__":
    main(*sys.argv[1:2])
