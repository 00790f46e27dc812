"""Fit a state-space model by maximum likelihood, with standard errors from the Hessian.

A damped cycle is kicked at random, and two noisy sensors watch it. A Kalman filter gives the
likelihood of their 10,000 readings.

Run `python examples/state_space.py [plot.png]`. It needs SciPy and matplotlib.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import pullback as pb

TRUTH = {"period": 25.0, "decay": 0.04, "kick": 0.3, "noise 1": 0.5, "noise 2": 1.2}
SENSORS = np.array([[1.0, 0.0], [0.6, 0.8]])


def transition(period, decay):
    cos, sin = np.cos(2 * np.pi / period), np.sin(2 * np.pi / period)
    return np.exp(-decay) * pb.array([[cos, sin], [-sin, cos]])


def simulate(parameters, steps):
    moves, rng = transition(*parameters[:2]), np.random.default_rng(0)
    kicks = parameters[2] * rng.normal(size=(steps, 2))
    _, states = pb.scan(lambda state, kick: (moves @ state + kick, state), np.zeros(2), kicks)
    return states.numpy(), states.numpy() @ SENSORS.T + parameters[3:] * rng.normal(size=(steps, 2))


def kalman_filter(parameters, readings):
    """Give each reading's log density, and the state's mean and covariance once it is read."""
    moves = transition(*parameters[:2])
    kicks, noise = parameters[2] ** 2 * np.eye(2), np.diag(parameters[3:] ** 2)

    def step(belief, reading):
        mean, covariance = belief
        factor = np.linalg.cholesky(SENSORS @ covariance @ SENSORS.T + noise)
        surprise = pb.linalg.solve_triangular(factor, reading - SENSORS @ mean, lower=True)
        gain = pb.linalg.solve_triangular(factor, SENSORS @ covariance, lower=True).T
        mean, covariance = mean + gain @ surprise, covariance - gain @ gain.T
        log_density = -surprise @ surprise / 2 - np.sum(np.log(np.diag(factor))) - np.log(2 * np.pi)
        belief = moves @ mean, moves @ covariance @ moves.T + kicks
        return belief, (log_density, mean, covariance)

    stationary = kicks / -np.expm1(-2 * parameters[1])
    return pb.scan(step, (np.zeros(2), stationary), readings)[1]


def negative_log_likelihood(log_parameters, readings):
    return -np.sum(kalman_filter(np.exp(log_parameters), readings)[0])


def main(path="state_space.png", steps=10_000):
    truth = np.array([*TRUTH.values()])
    states, readings = simulate(truth, steps)
    value_and_grad = pb.jit(pb.value_and_grad(negative_log_likelihood), pure=True)

    def objective(log_parameters):
        value, gradient = value_and_grad(log_parameters, readings)
        return value.item() / steps, gradient.numpy() / steps

    fit = minimize(objective, np.log([15, 0.2, 1, 1, 1]), jac=True)
    parameters = np.exp(fit.x)
    information = pb.hessian(negative_log_likelihood)(fit.x, readings).numpy()
    errors = parameters * np.sqrt(np.diag(np.linalg.inv(information)))
    for (name, true), value, error in zip(TRUTH.items(), parameters, errors, strict=True):
        print(f"{name:>8} = {value:7.4f} +/- {error:.4f}   (true: {true})")

    figure = Figure(figsize=(10, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(5, 2))
    _, means, covariances = (x.numpy() for x in kalman_filter(parameters, readings[:150]))
    mean, deviation = means[:, 0], np.sqrt(covariances[:, 0, 0])
    band = mean - 2 * deviation, mean + 2 * deviation
    left.fill_between(range(150), *band, alpha=0.3, label="95%")
    left.plot(states[:150, 0], color="C1", label="true state")
    left.plot(readings[:150, 0], "k.", markersize=3, label="sensor 1")
    left.set(title="The filtered state", xlabel="time step")
    left.legend(ncols=3)
    right.errorbar(100 * (parameters / truth - 1), [*TRUTH], xerr=200 * errors / truth, fmt="o")
    right.axvline(0, color="0.75")
    right.set(title="Estimates ± 2 standard errors", xlabel="% from the truth")
    figure.savefig(path)
    print(f"Saved {path}.")
    return parameters, errors, readings


if __name__ == "__main__":
    main(*sys.argv[1:2])
