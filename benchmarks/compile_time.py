"""Time the first call of a compiled step: cold, from the disk cache, and against JAX.

    python benchmarks/compile_time.py               # every workload, and a chain ten times as long
    python benchmarks/compile_time.py pinn chain_x10

Each figure is the least of a few fresh processes. Imports are not counted.
"""

import argparse
import multiprocessing
import os
import tempfile
from importlib.util import find_spec

from contenders import use
from race import ready, timed
from workloads import WORKLOADS, normal


def chain_x10(xp):
    """The `chain` workload at ten times its length."""

    def loss(params):
        (x,) = params
        for _ in range(2500):
            x = x * 0.999 + xp.sin(x) * 0.002
        return xp.sum(x)

    return xp.value_and_grad(loss), normal((8,), dtype=float), []


PROGRAMS = {**WORKLOADS, "chain_x10": chain_x10}


def first_call(contender, name, cache):
    os.environ["PULLBACK_CACHE_DIR"] = cache
    return timed(ready(use(contender), PROGRAMS[name]))


def in_new_process(timeout, *args):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(first_call, args).get(timeout)
        except multiprocessing.TimeoutError:
            return float("inf")


def measure(name, with_jax, timeout):
    with tempfile.TemporaryDirectory() as cache:
        contenders = ["pullback-pure", "pullback-pure", *["jax"] * with_jax]
        return [in_new_process(timeout, contender, name, cache) for contender in contenders]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=", ".join(PROGRAMS))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--timeout", type=float, default=60, help="seconds; longer shows as inf")
    parser.add_argument("--no-jax", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.names) - set(PROGRAMS):
        parser.error(f"unknown names: {', '.join(sorted(unknown))}")
    with_jax = not args.no_jax and find_spec("jax") is not None
    titles = ["cold ms", "cached ms", *["jax ms", "cold/jax", "cached/jax"] * with_jax]
    print(f"{'':13}" + "".join(f"{title:>12}" for title in titles))
    for name in args.names or PROGRAMS:
        rounds = [measure(name, with_jax, args.timeout) for _ in range(args.rounds)]
        cold, cached, *jax = best = [min(column) for column in zip(*rounds, strict=True)]
        cells = [f"{seconds * 1e3:12.0f}" for seconds in best]
        cells += [f"{ours / theirs:12.2f}" for theirs in jax for ours in (cold, cached)]
        print(f"{name:13}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
