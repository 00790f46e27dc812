"""What `pb.adopt` costs a package that is not being differentiated, and what entering costs.

python benchmarks/adopted.py

Each package is imported twice, and only one copy is ever adopted. The two are timed in turn, by
CPU time. Each figure is the adopted copy's time over the other's. It needs the `test` extra.
"""

import importlib
import statistics
import sys
import time
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import pullback as pb

LIMIT = 1.05


def thin_film(tmm, x=1.0):
    return tmm.coh_tmm("s", [1, 2.2, 3.3 + 0.3j, 1], [np.inf, 80 * x, 150, np.inf], 0.2, 700)["R"]


def pipe(friction, x=1.0):
    return friction.friction_factor(1e5 * x, 1e-4)


def tracking(kalman, x=1.0):
    k = kalman.KalmanFilter(2, 1)
    k.predict(Q=x)
    k.update(0.5, R=x)
    return k.P.sum()


CALLS = {"tmm": thin_film, "fluids.friction": pipe, "filterpy.kalman": tracking}


def imported_anew(name):
    package = name.partition(".")[0]
    for module in [each for each in sys.modules if each.partition(".")[0] == package]:
        del sys.modules[module]
    return importlib.import_module(name)


def seconds(f, number):
    return timeit.timeit(f, timer=time.thread_time, number=number) / number


def ratio(f, adopted, untouched, rounds=41):
    number = max(1, round(0.003 / seconds(lambda: f(untouched), 20)))
    return statistics.median(
        seconds(lambda: f(adopted), number) / seconds(lambda: f(untouched), number)
        for _ in range(rounds)
    )


def measure(name, f):
    untouched, adopted = imported_anew(name), imported_anew(name)
    block = pb.adopt(name.partition(".")[0])
    nothing = block(lambda: None)
    first, later = seconds(nothing, 1), seconds(nothing, 20)
    with block, ThreadPoolExecutor(1) as pool:
        pb.grad(lambda x: f(adopted, x))(1.0)
        beside = pool.submit(ratio, f, adopted, untouched, 11).result()
        inside = ratio(f, adopted, untouched, 3)
    outside = ratio(f, adopted, untouched)
    print(
        f"{name:16}{outside:9.3f}{beside:9.2f}{inside:9.1f}{1e3 * first:10.0f}{1e3 * later:10.2f}"
    )
    return outside


def main():
    print(f"{'':16}{'outside':>9}{'beside':>9}{'inside':>9}{'first ms':>10}{'entry ms':>10}")
    worst = max(measure(name, f) for name, f in CALLS.items())
    print("outside: no block is open. beside: another thread's is. inside: with no tensor given.")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
