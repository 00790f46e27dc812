"""Race `lj` and `heat` of `field.py` against their gradients written by hand in C, on one core.

python by_hand.py
PULLBACK_NUM_THREADS=1 python by_hand.py  # core for core
"""

import ctypes
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import field
import numpy as np
from race import Race, main, print_means


def compiled(name):
    """Give a function of by_hand.c, which takes arrays, ints and floats."""
    with tempfile.NamedTemporaryFile(suffix=".so") as library:
        flags = "-O3", "-march=native", "-fno-math-errno", "-fPIC", "-shared"
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", *flags, source, "-o", library.name, "-lm"], check=True)
        function = ctypes.CDLL(library.name)[name]
    function.restype = ctypes.c_double
    kinds = {int: ctypes.c_long, float: ctypes.c_double, np.ndarray: lambda x: x.ctypes}
    return lambda *args: function(*(kinds[type(x)](x) for x in args))


def lj(xp):
    step, params, data = field.lj(xp)
    if xp.name != "ctypes":
        return step, params, data
    function = compiled("lj")

    def by_hand(params, i, j):
        (x,), gradient = params, np.empty(params[0].shape)
        return function(len(x), len(i), 0.84 * 20, x, i, j, gradient), [gradient]

    return by_hand, [np.ascontiguousarray(params[0])], data


def heat(xp, steps=100):
    step, params, data = field.heat(xp, steps=steps)
    if xp.name != "ctypes":
        return step, params, data
    function, states = compiled("heat"), np.empty((steps + 2, *params[0].shape))

    def by_hand(params, target):
        gradients = [*map(np.empty_like, params)]
        return function(len(target), steps, *params, target, states, *gradients), gradients

    return by_hand, params, data


if __name__ == "__main__":
    races = {f.__name__: Race(f, ("ctypes", "pullback-pure"), peer="ctypes") for f in (lj, heat)}
    sys.exit(main(races, __doc__, partial(print_means, pairs=[("pullback-pure", "ctypes")])))
