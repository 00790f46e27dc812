"""Time each way of solving small systems in compiled code, beside NumPy's call of LAPACK.

    python benchmarks/small_matrices.py [rows ...]

The figures place the limits in `pullback/_ops/linalg/small/rules.py`. A solve's time is what 20
more of them add to a compiled function. The first call is that of one solve, with a cold cache.
"""

import itertools
import os
import sys
import tempfile
import timeit
from functools import partial
from unittest import mock

import numpy as np

import pullback as pb
from pullback._ops.linalg.small import rules, swept, unrolled

MORE = 20


def solves(count, a, b):
    for _ in range(count):
        b = np.linalg.solve(a + b, b)
    return b


def least(f):
    return min(timeit.repeat(f, number=5, repeat=20)) / 5


def compiled(method, a, b):
    """Give the seconds of the first call, and of one solve."""
    one, many = (pb.jit(partial(solves, count), pure=True) for count in (1, 1 + MORE))
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.object(rules, "_method", lambda _: method),
    ):
        os.environ["PULLBACK_CACHE_DIR"] = cache
        first = timeit.timeit(lambda: one(a, b), number=1)
        np.testing.assert_allclose(many(a, b).numpy(), solves(1 + MORE, a, b), 1e-6)
    a, b = pb.asarray(a), pb.asarray(b)
    return first, (least(lambda: many(a, b)) - least(lambda: one(a, b))) / MORE


def main():
    rng = np.random.default_rng(0)
    print(f"{'':24}{'unrolled':>20}{'swept':>20}")
    print(f"{'rows':>6}{'stack':>8}{'NumPy µs':>10}" + f"{'µs':>10}{'first s':>10}" * 2)
    sizes = [*map(int, sys.argv[1:])] or [2, 3, 4, 6, 8, 12, 16, 24]
    for n, count in itertools.product(sizes, (1, 16, 256)):
        a, b = rng.normal(size=(count, n, n)) / n + np.eye(n), rng.random((count, n, 1)) / n
        line = f"{n:6}{count:8}{least(partial(np.linalg.solve, a, b)) * 1e6:10.1f}"
        for method in unrolled, swept:
            if method is unrolled and n > 8:  # it takes too long to compile
                line += " " * 20
                continue
            first, each = compiled(method, a, b)
            line += f"{each * 1e6:10.2f}{first:10.2f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
