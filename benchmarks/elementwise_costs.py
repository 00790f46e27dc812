"""What each elementwise function's value and gradients cost, in multiples of its value alone.

python benchmarks/elementwise_costs.py [name ...]

The calls are those of the table of ops, on a larger array. Ratios above 5 are marked.
"""

import dataclasses
import statistics
import sys
import time
import timeit

import numpy as np

import pullback as pb
from pullback.testing._table import Sample, special, ufuncs

SHAPE = (400, 1000)


def milliseconds(f):
    return 1e3 * min(timeit.repeat(f, timer=time.process_time, number=1, repeat=3))


def measure(case, rng):
    args = [
        pb.tensor(dataclasses.replace(a, shape=SHAPE).draw(rng)) if isinstance(a, Sample) else a
        for a in case.args
    ]
    varied = tuple(i for i, a in enumerate(case.args) if getattr(a, "dtype", None) is np.float64)

    def total(*args):
        result = case.call(*args)
        return (result[0] if isinstance(result, tuple) else result).sum()

    if not varied or total(*args).dtype.kind != "f":
        return None
    both = pb.value_and_grad(total, varied)
    return milliseconds(lambda: total(*args)), milliseconds(lambda: both(*args))


def is_elementwise_and_real(case):
    samples = [a for a in case.args if isinstance(a, Sample)]
    is_method = "." in case.name.removeprefix("special.")
    return not is_method and all(
        a.shape == (2, 3) and a.dtype is not np.complex128 for a in samples
    )


if __name__ == "__main__":
    rng, ratios = np.random.default_rng(0), []
    print(f"{'ms':24}{'value':>8}{'both':>8}{'ratio':>8}")
    for case in filter(is_elementwise_and_real, ufuncs.CASES + special.CASES):
        if case.name in (sys.argv[1:] or [case.name]) and (times := measure(case, rng)):
            ratios.append(ratio := times[1] / times[0])
            print(f"{case.name:24}{times[0]:8.2f}{times[1]:8.2f}{ratio:8.1f}{' *' * (ratio > 5)}")
    print(f"median of {len(ratios)}: {statistics.median(ratios):.1f}")
