"""Train on handwritten digits with each example's gradient clipped and noise added (DP-SGD's step).

`vmap(grad(loss))` gives every example's own gradient at once. This shows the mechanism only: it
keeps no account of privacy.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

import pullback as pb

BATCH, RATE, HIDDEN, TRAINING_SIZE = 128, 1.0, 32, 1400


def logits(weights, x):
    return pb.tanh(x @ weights["w1"] + weights["b1"]) @ weights["w2"] + weights["b2"]


def loss(weights, x, label):
    """The cross-entropy of one example."""
    scores = logits(weights, x)
    return pb.special.logsumexp(scores) - scores[label]


def clipped_gradient(weights, x, label, limit):
    """One example's gradient, scaled down to a norm of at most `limit`, and its norm before."""
    gradient = pb.grad(loss)(weights, x, label)
    norm = pb.sqrt(sum((g * g).sum() for g in gradient.values()))
    scale = limit / pb.maximum(norm, limit)
    return {name: g * scale for name, g in gradient.items()}, norm


def step(weights, x, labels, limit, noise):
    clipped, norms = pb.vmap(clipped_gradient, (None, 0, 0, None))(weights, x, labels, limit)
    for name, each in clipped.items():
        total = each.sum(0) + pb.random.normal(0, noise * limit, each.shape[1:])
        weights[name] -= RATE * total / len(x)
    return norms.numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--limit", type=float, default=1.0, help="the largest norm of a gradient")
    parser.add_argument("--noise", type=float, default=1.0, help="its size, in units of the limit")
    parser.add_argument("--plot", default="per_sample_clipping.png", help="where to save the plot")
    args = parser.parse_args()
    if args.steps < 1 or args.limit <= 0 or args.noise < 0:
        parser.error("--steps and --limit must be positive, and --noise must not be negative")

    rng = np.random.default_rng(0)
    pb.random.seed(0)
    images, labels = load_digits(return_X_y=True)
    images = images / 8 - 1
    training, test = np.split(rng.permutation(len(images)), [TRAINING_SIZE])
    weights = {
        "w1": pb.random.randn(64, HIDDEN) / 8,
        "b1": pb.zeros(HIDDEN),
        "w2": pb.random.randn(HIDDEN, 10) / HIDDEN**0.5,
        "b2": pb.zeros(10),
    }
    norms, accuracy = [], []
    for _ in trange(args.steps, desc="training"):
        batch = rng.choice(training, BATCH, replace=False)
        norms.append(step(weights, images[batch], labels[batch], args.limit, args.noise))
        accuracy.append((logits(weights, images[test]).argmax(1) == labels[test]).mean().item())
    print(f"test accuracy: {accuracy[-1]:.3f}")

    _, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    quantiles = np.quantile(norms, [0.9, 0.5, 0.1], axis=1).T
    left.semilogy(quantiles, label=["90th percentile", "median", "10th percentile"])
    left.axhline(args.limit, color="k", linestyle=":", label="limit")
    left.set(xlabel="step", title="Norms of the examples' gradients, before clipping")
    left.legend()
    right.plot(accuracy)
    right.set(xlabel="step", title="Test accuracy")
    plt.savefig(args.plot)
    print(f"saved {args.plot}")


if __name__ == "__main__":
    main()
