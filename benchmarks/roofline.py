"""How close `pb.jit(pure=True)` comes to the limits of the machine.

    python roofline.py              # elementwise and mlp_large
    python roofline.py products     # also bare matrix products, against NumPy's BLAS

`elementwise` must read its input and write a gradient of the same size, so its limit is a copy of
that array on every core. `mlp_large` cannot beat its own eight matrix products.
"""

import argparse
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np
from workloads import WORKLOADS, normal

import pullback as pb

ROUNDS = 12
TURN = 0.1  # seconds
SETTLE = 0.1  # seconds for BLAS's threads to stop spinning

PRODUCTS = [  # batch, m, k, n, whether b is transposed
    ((), 32, 64, 32, False),
    ((), 8, 600, 1200, False),
    ((), 8, 1200, 600, True),
    ((), 256, 1024, 10, False),
    ((), 1024, 32, 1024, False),
    ((), 2000, 2000, 1, False),
    ((), 1, 2000, 2000, False),
    ((), 128, 128, 128, False),
    ((32,), 128, 64, 128, True),
    ((), 256, 256, 256, False),
    ((), 1024, 1024, 1024, False),
]


def fastest(*functions, rounds=ROUNDS, settle=0.0):
    """The least time that each takes. They take turns, so a slow spell falls on all alike."""
    best = [np.inf] * len(functions)
    for _ in range(rounds):
        for i, function in enumerate(functions):
            time.sleep(settle)
            end = time.perf_counter() + TURN
            while (start := time.perf_counter()) < end:
                function()
                best[i] = min(best[i], time.perf_counter() - start)
    return best


def compiled_step(name):
    step, params, data = WORKLOADS[name](pb)
    step = pb.jit(step, pure=True)
    call = partial(step, [pb.asarray(p) for p in params], *map(pb.asarray, data))
    call()
    return call, params, data


def elementwise():
    step, (x,), _ = compiled_step("elementwise")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    sources, targets = np.array_split(x, cores), np.array_split(np.empty_like(x), cores)
    with ThreadPoolExecutor(cores) as pool:
        ours, copy = fastest(
            step, lambda: list(pool.map(np.copyto, targets, sources)), settle=SETTLE
        )
    gigabytes = 2 * x.nbytes / 1e9
    print(
        f"elementwise {ours * 1e3:8.2f} ms, {gigabytes / ours:5.1f} GB/s;"
        f"  a copy on {cores} cores {copy * 1e3:.2f} ms, {gigabytes / copy:.1f} GB/s;"
        f"  ratio {ours / copy:.2f}"
    )


def mlp_large():
    step, params, (x, _) = compiled_step("mlp_large")
    weights = params[::2]
    layers = [x, *normal(*[(len(x), w.shape[1]) for w in weights])]
    pairs = []
    for w, (below, above) in zip(weights, pairwise(layers), strict=True):
        pairs += [(below, w), (below.T, above)] + [(above, w.T)] * (below is not x)
    products = [(a, b, a @ b) for a, b in pairs]
    ours, bare = fastest(step, lambda: [np.matmul(*product) for product in products])
    gigaflops = sum(2 * a.size * b.shape[1] for a, b in pairs) / 1e9
    print(
        f"mlp_large   {ours * 1e3:8.2f} ms, {gigaflops / ours:5.0f} GFLOP/s;"
        f"  its {len(pairs)} products {bare * 1e3:.2f} ms, {gigaflops / bare:.0f} GFLOP/s;"
        f"  ratio {ours / bare:.2f}"
    )


def multiply(pairs, transposed):
    return [a @ (b.mT if transposed else b) for a, b in pairs]


def products():
    """Two products at a time, since `jit` leaves a lone op to NumPy."""
    print(f"{'two float32 products':44}{'jit µs':>10}{'NumPy µs':>10}{'ratio':>7}")
    for batch, m, k, n, transposed in PRODUCTS:
        shapes = (*batch, m, k), (*batch, n, k) if transposed else (*batch, k, n)
        pairs = [normal(*shapes, seed=seed) for seed in (0, 1)]
        tensors = [[pb.asarray(x) for x in pair] for pair in pairs]
        step = partial(pb.jit(multiply, pure=True), tensors, transposed)
        plain = partial(multiply, pairs, transposed)
        np.testing.assert_allclose(step()[1], plain()[1], atol=1e-3)
        ours, bare = fastest(step, plain, rounds=3)
        name = f"{(*batch, m, k)} @ {(*batch, k, n)}{', transposed' * transposed}"
        print(f"{name:44}{ours * 1e6:10.1f}{bare * 1e6:10.1f}{ours / bare:7.2f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("extra", nargs="?", choices=["products"])
    extra = parser.parse_args().extra
    elementwise()
    mlp_large()
    if extra:
        products()


if __name__ == "__main__":
    main()
