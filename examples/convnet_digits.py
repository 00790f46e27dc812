"""Train a convolutional network on scikit-learn's digits, with the whole step compiled.

    python examples/convnet_digits.py [--device auto] [--epochs 10]
    OMP_NUM_THREADS=1 PULLBACK_NUM_THREADS=1 mpiexec -n 2 python examples/convnet_digits.py

Under mpiexec each rank takes a share of every batch, and the ranks average their gradients.
"""

import argparse
import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm

import pullback as pb
import pullback_mpi as mpi
import pullback_nn as nn

BATCH = 64
LEARNING_RATE = 1e-2


def load():
    """Give (images, labels) for training, and for the held-out quarter."""
    images, labels = load_digits(return_X_y=True)
    images = (images / 8 - 1).astype(np.float32).reshape(-1, 1, 8, 8)
    parts = train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0)
    train_images, test_images, train_labels, test_labels = map(pb.tensor, parts)
    return (train_images, train_labels), (test_images, test_labels)


def network():
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(32 * 4 * 4, 10),
    )


def accuracy(model, images, labels):
    model.eval()
    with pb.no_grad():
        return (model(images).argmax(axis=1) == labels).mean().item()


def train(epochs, seed):
    parallel = mpi.launched()
    rank = mpi.rank() if parallel else 0
    pb.random.seed([seed, rank])  # each rank has its own dropout masks
    shuffler = pb.random.default_rng(seed)  # and all have the same batches
    (images, labels), held_out = load()
    batches = len(images) // BATCH
    model = network()
    if parallel:
        mpi.broadcast_parameters(model)
    optimiser = nn.optim.AdamW(model.parameters(), LEARNING_RATE)
    schedule = nn.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs * batches)

    @pb.jit(pure=True)
    def step(images, labels):
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        if parallel:
            mpi.average_gradients(model.parameters(), weight=len(images))
        optimiser.step()
        schedule.step()
        return loss.detach()

    with tqdm(total=epochs * batches, unit="step", disable=rank != 0) as progress:
        for _ in range(epochs):
            model.train()
            order = shuffler.permutation(len(images))
            for rows in order[: batches * BATCH].reshape(batches, BATCH):
                mine = mpi.shard(rows) if parallel else rows
                loss = step(images[mine], labels[mine])
                progress.update()
            score = accuracy(model, *held_out)
            progress.set_postfix(loss=f"{loss:.4f}", accuracy=f"{score:.1%}")
    if rank == 0:
        print(f"held-out accuracy: {score:.1%} of {len(held_out[0])} images")
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, cuda, cuda:1 or auto")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.epochs < 1 or options.seed < 0:
        parser.error("--epochs must be at least 1, and --seed at least 0")
    try:
        pb.set_default_device(options.device or pb.default_device())
        if mpi.launched() and pb.default_device().startswith("cuda"):
            pb.set_default_device(f"cuda:{mpi.local_rank()}")
    except pb.errors.DeviceError as error:
        sys.exit(f"error: {error}")
    train(options.epochs, options.seed)


if __name__ == "__main__":
    main()
