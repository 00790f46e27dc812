"""A physics-informed network for a clamped beam: u'''' = load, with u = u' = 0 at both ends.

The fourth derivative comes from Taylor mode, and its gradient in the weights trains the network.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize
from tqdm import tqdm

import pullback as pb

WIDTH = 12


def load(x):
    return 100 * np.sin(np.pi * x)


def closed_form(x):
    return 100 * (np.sin(np.pi * x) - np.pi * x * (1 - x)) / np.pi**4


def deflection(weights, x):
    slope, offset, amplitude = weights.reshape(3, WIDTH)
    network = pb.tanh(x[:, None] * slope + offset) @ amplitude
    return (x * (1 - x)) ** 2 * network  # clamped by construction


def residual(weights, x):
    fourth = pb.derivatives(lambda x: deflection(weights, x), x, 4)[4]
    return pb.mean((fourth - load(x)) ** 2)


def fit(steps):
    x = np.linspace(0, 1, 48)
    start = np.random.default_rng(0).normal(size=3 * WIDTH) * 0.5
    with tqdm(total=steps, desc="BFGS") as progress:
        return scipy.optimize.minimize(
            pb.value_and_grad(residual),
            start,
            args=(x,),
            jac=True,
            options={"maxiter": steps},
            callback=lambda _: progress.update(),
        ).x


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--plot", default="beam.png", help="where to save the plot")
    args = parser.parse_args()

    x = np.linspace(0, 1, 200)
    learnt, exact = np.asarray(deflection(fit(args.steps), x)), closed_form(x)
    error = np.abs(learnt - exact).max() / exact.max()
    print(f"largest error, relative to the largest deflection: {error:.1e}")

    _, axes = plt.subplots()
    axes.plot(x, exact, label="closed form")
    axes.plot(x[::8], learnt[::8], "o", label="network")
    axes.set(xlabel="position", ylabel="deflection", title="A clamped beam under a sine load")
    axes.legend()
    plt.savefig(args.plot)
    print(f"saved {args.plot}")


if __name__ == "__main__":
    main()
