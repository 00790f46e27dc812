"""Model-agnostic meta-learning: weights from which a few gradient steps fit any sine wave.

The meta-gradient is `grad` of `vmap` of `grad`: it flows through every task's own training.
"""

import argparse
import itertools

import matplotlib.pyplot as plt
import numpy as np
from tqdm import trange

import pullback as pb

SIZES = (1, 40, 40, 1)
SHOTS = 10
INNER_RATE = 0.01


def initial_weights(rng):
    layers = itertools.pairwise(SIZES)
    return [
        a for m, n in layers for a in (rng.normal(size=(m, n)) / m**0.5, rng.normal(size=n) / 2)
    ]


def predict(weights, x):
    h = x[:, None] / 2
    for w, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        h = pb.tanh(h @ w + b)
    return (h @ weights[-2] + weights[-1])[:, 0]


def loss(weights, x, y):
    return pb.mean((predict(weights, x) - y) ** 2)


def adapt(weights, x, y, steps=3):
    for _ in range(steps):
        gradients = pb.grad(loss)(weights, x, y)
        weights = [w - INNER_RATE * g for w, g in zip(weights, gradients, strict=True)]
    return weights


def meta_loss(weights, x, y):
    """Adapt to the first points of each task, and be judged on the rest."""

    def after_adapting(x, y):
        return loss(adapt(weights, x[:SHOTS], y[:SHOTS]), x[SHOTS:], y[SHOTS:])

    return pb.vmap(after_adapting)(x, y).mean()


def sample_tasks(rng, count):
    amplitude, phase = rng.uniform(0.1, 5, (count, 1)), rng.uniform(0, np.pi, (count, 1))
    x = rng.uniform(-5, 5, (count, 2 * SHOTS))
    return x, amplitude * np.sin(x + phase)


def train(weights, rng, steps, rate=0.005):
    """Adam, on a fresh batch of tasks each step."""
    means, squares = [0.0] * len(weights), [0.0] * len(weights)
    weights = list(weights)
    for step in trange(1, steps + 1, desc="meta-training"):
        for i, g in enumerate(pb.grad(meta_loss)(weights, *sample_tasks(rng, 16))):
            means[i] = 0.9 * means[i] + 0.1 * g
            squares[i] = 0.99 * squares[i] + 0.01 * g * g
            scale = pb.sqrt(squares[i] / (1 - 0.99**step)) + 1e-8
            weights[i] = weights[i] - rate * means[i] / (1 - 0.9**step) / scale
    return weights


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--plot", default="maml.png", help="where to save the plot")
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    starts = {"random": initial_weights(rng)}
    starts["meta-learnt"] = train(starts["random"], rng, args.steps)
    new_tasks = sample_tasks(rng, 200)
    grid, shots = np.linspace(-5, 5, 200), rng.uniform(-5, 5, SHOTS)

    _, axes = plt.subplots()
    axes.plot(grid, 3 * np.sin(grid + 1), "k:", label="a new task")
    axes.plot(shots, 3 * np.sin(shots + 1), "ko", label="its ten points")
    for name, weights in starts.items():
        print(f"error on 200 new tasks from {name} weights: {meta_loss(weights, *new_tasks):.3f}")
        adapted = adapt(weights, shots, 3 * np.sin(shots + 1))
        axes.plot(grid, predict(adapted, grid), label=f"from {name} weights")
    axes.set(xlabel="x", ylabel="y", title="Three gradient steps on ten points")
    axes.legend(loc="lower center")
    plt.savefig(args.plot)
    print(f"saved {args.plot}")


if __name__ == "__main__":
    main()
