"""The cost of a sparse solve's gradient, and of a tridiagonal Jacobian.

Run `python benchmarks/sparse.py`. Times are the least CPU time of three runs.
"""

import time
import tracemalloc

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import pullback as pb
import pullback_scipy as ps


def seconds(call):
    times = []
    for _ in range(3):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def solve(side=317):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    matrix = scipy.sparse.kronsum(line, line, format="csc")
    a, b = ps.SparseMatrix.from_scipy(matrix), np.ones(side * side)

    def loss(values, b):  # a new matrix, so every call factorises
        return pb.sum(ps.spsolve(a.with_values(values), b) ** 2)

    peer = seconds(lambda: scipy.sparse.linalg.spsolve(matrix, b))
    value = seconds(lambda: loss(a.values, b))
    both = seconds(lambda: pb.value_and_grad(loss, (0, 1))(a.values, b))
    print(f"Poisson, {b.size:,} unknowns: SciPy's solve {peer:.3f} s, ours {value:.3f} s")
    print(
        f"  value and gradient {both:.3f} s: {both / value:.2f}× ours, {both / peer:.2f}× SciPy's"
    )


def tridiagonal(rows):
    calls = []

    def bratu(u):
        calls.append(u.shape)
        return pb.diff(pb.pad(u, 1), 2) + pb.exp(u)

    u = np.linspace(0, 1, rows)
    taken = seconds(lambda: ps.sparse_jacobian(bratu, u))
    calls.clear()
    tracemalloc.start()
    jacobian = ps.sparse_jacobian(bratu, u)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(jacobian.to_scipy().diagonal(), np.exp(u) - 2, atol=1e-12)
    print(
        f"Tridiagonal Jacobian, {rows:,} rows: {len(calls)} passes with the pattern's, "
        f"{taken:.3f} s, at most {peak / rows:.0f} bytes a row"
    )


if __name__ == "__main__":
    solve()
    for rows in (10_000, 100_000, 300_000):
        tridiagonal(rows)
