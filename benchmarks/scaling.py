"""Costs that must stay linear or small: rows, long chains, scatter-add, and the import."""

import statistics
import subprocess
import sys
import timeit

import numpy as np

import pullback as pb

WIDTH = 100


def best(f, repeat=3):
    return min(timeit.repeat(f, "gc.enable()", number=1, repeat=repeat))


def read_rows(x):
    return sum(pb.sum(pb.sin(x[i])) for i in range(len(x)))


def fill_rows(x):
    out = np.zeros_like(x)
    for i in range(len(x)):
        out[i] = pb.sin(x[i])
    return pb.sum(out)


def march_rows(x):
    out = x.copy()
    for i in range(1, len(x)):
        out[i] += 0.5 * pb.sin(out[i - 1])
    return pb.sum(out)


def rows():
    for f in (read_rows, fill_rows, march_rows):
        for name, run in (("forward", f), ("with gradient", pb.grad(f))):
            few, many = (
                best(lambda run=run, n=n: run(pb.ones((n, WIDTH)))) / n for n in (1_000, 10_000)
            )
            print(f"{f.__name__} {name}: {few * 1e6:.0f} µs a row of 1e3, {many * 1e6:.0f} of 1e4")


def chain():
    def run(length):
        x = y = pb.tensor([1.0], requires_grad=True)
        for _ in range(length):
            y = y * 1.000001
        y.backward()
        return x.grad

    short, long = (best(lambda n=n: run(n), 1) / n for n in (100_000, 1_000_000))
    print(f"chain, until it is freed: {short * 1e6:.1f} µs an op of 1e5, {long * 1e6:.1f} of 1e6")


def scatter():
    rng = np.random.default_rng(0)
    for bins in (1_000, 1_000_000):
        index, weights = rng.integers(bins, size=2_000_000), rng.normal(size=2_000_000)
        _, pull = pb.vjp(lambda x, index=index: x[index], np.zeros(bins))
        head = pb.tensor(weights)
        ours = best(lambda pull=pull, head=head: pull(head), 7)
        theirs = best(lambda i=index, w=weights, n=bins: np.bincount(i, w, n), 7)
        print(f"scatter-add of 2e6 values into {bins:,} bins: {ours / theirs:.2f} × np.bincount")


def importing():
    code = (
        "from time import perf_counter as now; a = now(); import numpy; b = now(); "
        "import pullback; print(b - a, now() - b)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", code]).split() for _ in range(11)]
    theirs, ours = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    print(f"numpy {theirs * 1e3:.0f} ms, then pullback {ours * 1e3:.0f} ms ({ours / theirs:.2f})")


if __name__ == "__main__":
    for part in (rows, chain, scatter, importing):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
