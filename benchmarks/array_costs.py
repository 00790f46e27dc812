"""What each array function's value and gradient cost, in multiples of its value alone.

python benchmarks/array_costs.py [name ...]
"""

import sys
import timeit

import numpy as np

import pullback as pb

SIDE = 1000
rng = np.random.default_rng(0)
DATA = rng.uniform(0.99, 1.01, (SIDE, SIDE))
PICKS = rng.integers(SIDE, size=(SIDE, SIDE))
MASK = rng.random((SIDE, SIDE)) < 0.5
KNOTS = np.linspace(0.99, 1.01, SIDE)

BY_ROWS = """sum prod max mean var std ptp median cumsum cumprod sort nansum nanmean nanstd nanmax
nanmedian diff gradient trapezoid unwrap"""
CALLS = {
    **{name: lambda xp, x, name=name: getattr(xp, name)(x, axis=1) for name in BY_ROWS.split()},
    "average": lambda xp, x: xp.average(x, 1, KNOTS),
    "quantile": lambda xp, x: xp.quantile(x, [0.1, 0.9], 1),
    "concatenate": lambda xp, x: xp.concatenate([x, x], 1),
    "stack": lambda xp, x: xp.stack([x, x]),
    "roll": lambda xp, x: xp.roll(x, 3, 1),
    "repeat": lambda xp, x: xp.repeat(x, 2, 1),
    "tile": lambda xp, x: xp.tile(x, 2),
    "delete": lambda xp, x: xp.delete(x, [3, 7], 1),
    "insert": lambda xp, x: xp.insert(x, [3, 7], 0.0, 1),
    "pad": lambda xp, x: xp.pad(x, 2),
    "pad-reflect": lambda xp, x: xp.pad(x, 2, "reflect"),
    "take": lambda xp, x: xp.take(x, PICKS[0], 1),
    "take_along_axis": lambda xp, x: xp.take_along_axis(x, PICKS, 1),
    "select": lambda xp, x: xp.select([MASK], [x]),
    "choose": lambda xp, x: xp.choose(MASK, [x, 0.0]),
    "tril": lambda xp, x: xp.tril(x),
    "diag": lambda xp, x: xp.diag(x[0]),
    "interp": lambda xp, x: xp.interp(x, KNOTS, x[0]),
    "bincount": lambda xp, x: xp.bincount(PICKS.ravel(), x.ravel()),
    "histogram": lambda xp, x: xp.histogram(DATA, 50, weights=x)[0],
    "unique": lambda xp, x: xp.unique(x),
}


def milliseconds(f):
    return 1e3 * min(timeit.repeat(f, number=1, repeat=5))


def measure(call):
    x = pb.tensor(DATA)
    head = pb.tensor(rng.random(call(np, DATA).shape))
    return (
        milliseconds(lambda: call(np, DATA)),
        milliseconds(lambda: call(pb, x)),
        milliseconds(lambda: pb.vjp(lambda x: call(pb, x), x)[1](head)),
    )


if __name__ == "__main__":
    print(f"{'ms':16}{'NumPy':>8}{'value':>8}{'both':>8}{'/value':>8}{'/NumPy':>8}")
    for name in sys.argv[1:] or CALLS:
        plain, value, both = measure(CALLS[name])
        print(f"{name:16}{plain:8.2f}{value:8.2f}{both:8.2f}{both / value:8.1f}{both / plain:8.1f}")
