"""Train a classifier on scikit-learn's digits, with a custom op and a gradient penalty.

    python examples/digits.py [--device auto] [--epochs 30]

The penalty is on the loss's gradient with respect to the image, so each step takes a second
derivative. The custom op serves that with its one backward rule.
"""

import argparse
import itertools
import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pullback as pb

LAYERS = (64, 128, 10)
BATCH = 64
LEARNING_RATE, MOMENTUM = 0.1, 0.9
PENALTY = 0.05


@pb.op
def squareplus(x, *, xp):
    """A smooth ReLU. `x` is a raw array, and `xp` is NumPy or CuPy to match it."""
    return (x + xp.sqrt(x * x + 1)) / 2


@squareplus.backward
def _(g, out, x):
    return g * out / (2 * out - x)


def load():
    """Give (images, labels) for training, and for the held-out quarter."""
    images, labels = load_digits(return_X_y=True)
    images = (images / 8 - 1).astype(np.float32)
    parts = train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0)
    train_images, test_images, train_labels, test_labels = map(pb.tensor, parts)
    return (train_images, train_labels), (test_images, test_labels)


def initial_layers(rng):
    return [
        [rng.standard_normal((m, n), np.float32) / m**0.5, pb.zeros(n, np.float32)]
        for m, n in itertools.pairwise(LAYERS)
    ]


def predict(layers, images):
    (w1, b1), (w2, b2) = layers
    return squareplus(images @ w1 + b1) @ w2 + b2


def objective(layers, images, labels):
    def cross_entropy(images):
        is_label = labels[:, None] == pb.arange(LAYERS[-1])
        return -(pb.special.log_softmax(predict(layers, images), axis=1) * is_label).sum()

    loss, sensitivity = pb.value_and_grad(cross_entropy)(images)
    return (loss + PENALTY * (sensitivity**2).sum()) / len(images)


def accuracy(layers, images, labels):
    return (predict(layers, images).argmax(axis=1) == labels).mean().item()


def train(epochs, seed):
    rng = pb.random.default_rng(seed)
    (images, labels), held_out = load()
    layers = initial_layers(rng)
    weights = [w for layer in layers for w in layer]
    velocities = [pb.zeros_like(w) for w in weights]
    print(f"training on {len(images)} images, on {images.device}")
    for epoch in range(epochs):
        rate = LEARNING_RATE * (1 - epoch / epochs)
        order = rng.permutation(len(images))
        shuffled_images, shuffled_labels = images[order], labels[order]
        losses = []
        for start in range(0, len(images), BATCH):
            batch = shuffled_images[start : start + BATCH], shuffled_labels[start : start + BATCH]
            loss, gradients = pb.value_and_grad(objective)(layers, *batch)
            gradients = [g for layer in gradients for g in layer]
            for weight, velocity, g in zip(weights, velocities, gradients, strict=True):
                velocity[...] = MOMENTUM * velocity + g
                weight -= rate * velocity
            losses.append(loss)
        print(f"epoch {epoch + 1:>3}/{epochs}  loss {pb.stack(losses).mean():.4f}", flush=True)
    print(f"held-out accuracy: {accuracy(layers, *held_out):.1%} of {len(held_out[0])} images")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, cuda, cuda:1 or auto")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.epochs < 1 or options.seed < 0:
        parser.error("--epochs must be at least 1, and --seed at least 0")
    try:
        pb.set_default_device(options.device or pb.default_device())
    except pb.errors.DeviceError as error:
        sys.exit(f"error: {error}")
    train(options.epochs, options.seed)


if __name__ == "__main__":
    main()
