"""The share of a data-parallel step that goes to communication, measured and predicted.

    OMP_NUM_THREADS=1 PULLBACK_NUM_THREADS=1 mpiexec -n 2 python benchmarks/communication.py

The step trains a perceptron, compiled, with a fixed batch on each rank. It is timed with and
without averaging gradients, so the share includes packing buckets and waiting for the slower rank.

The model is that of a long all-reduce by halving and doubling. Among p ranks, m messages of n bytes
in all take 2 m log2(p) latency + 2 n (p - 1) / p / bandwidth. Links do not contend in it.
"""

import argparse
import itertools
import math
import statistics
import time

import pullback as pb
import pullback_mpi as mpi

BUCKET_BYTES = 4 << 20
NETWORKS = {"10 Gbit/s Ethernet": (30e-6, 1.25e9), "100 Gbit/s InfiniBand": (2e-6, 12.5e9)}
"""Nominal latency in seconds, and bandwidth in bytes a second."""


def medians(*functions, rounds):
    """Time the functions in turn, so that a busy spell costs all alike. The slowest rank counts."""
    seconds = [[] for _ in functions]
    for _ in range(3 + rounds):
        for function, times in zip(functions, seconds, strict=True):
            mpi.barrier()
            start = time.perf_counter()
            function()
            times.append(time.perf_counter() - start)
    slowest = mpi.all_gather([seconds]).max(axis=0)
    return [statistics.median(times[3:]) for times in slowest.tolist()]


def training_step(batch, width, together):
    sizes = itertools.pairwise((784, width, width, width, 10))
    weights = [pb.tensor(pb.random.randn(*s) / s[0] ** 0.5, pb.float32, None, True) for s in sizes]
    images = pb.random.randn(batch, 784, dtype=pb.float32)

    @pb.jit(pure=True)
    def step():
        x = images
        for w in weights:
            w.grad = None
            x = pb.tanh(x @ w)
        pb.mean((x - 0.5) ** 2).backward()
        if together:
            mpi.average_gradients(weights, batch, bucket_bytes=BUCKET_BYTES)
        with pb.no_grad():
            for w in weights:
                w -= 0.01 * w.grad

    return step, 4 * sum(w.size for w in weights)


def modelled(ranks, nbytes, latency, bandwidth):
    messages = 2 * (math.ceil(nbytes / BUCKET_BYTES) + 2)  # two small ones, and a check for each
    return 2 * messages * math.log2(ranks) * latency + 2 * nbytes * (ranks - 1) / ranks / bandwidth


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, default=256, help="examples on each rank")
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    if (ranks := mpi.size()) < 2:
        parser.error("start it with mpiexec -n 2")

    alone, nbytes = training_step(options.batch, options.width, together=False)
    together, _ = training_step(options.batch, options.width, together=True)
    compute, whole = medians(alone, together, rounds=options.rounds)
    small, large = pb.ones(1, pb.float32), pb.ones(BUCKET_BYTES // 4, pb.float32)
    short, long = medians(
        lambda: mpi.all_reduce(small), lambda: mpi.all_reduce(large), rounds=options.rounds
    )
    latency = short / (4 * math.log2(ranks))
    bandwidth = 2 * BUCKET_BYTES * (ranks - 1) / ranks / (long - short)
    if mpi.rank() != 0:
        return

    def report(label, seconds):
        print(f"{label:44}{seconds * 1e3:8.1f} ms{seconds / (compute + seconds):8.0%} of a step")

    print(f"{nbytes / 1e6:.1f} MB of gradients, and {compute * 1e3:.1f} ms of compute on each rank")
    print(f"this link: {latency * 1e6:.0f} us latency, {bandwidth / 1e9:.2f} GB/s")
    report(f"measured, {ranks} ranks", whole - compute)
    report(f"modelled, {ranks} ranks on this link", modelled(ranks, nbytes, latency, bandwidth))
    for name, link in {"this link": (latency, bandwidth), **NETWORKS}.items():
        report(f"modelled, 64 ranks on {name}", modelled(64, nbytes, *link))


if __name__ == "__main__":
    main()
