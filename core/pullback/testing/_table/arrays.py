"""Cases for creation, shapes, joining, gathering and writing."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback._base.annotations import Namespace
from pullback.testing._table import Row, booleans, complexes, integers, reals

V, M, T, Z = reals(5), reals(3, 4), reals(2, 3, 2), complexes(2, 3)
POSITIVE = reals(2, low=0.5)
PAD_MODES = (
    "constant", "edge", "reflect", "symmetric", "wrap", "linear_ramp", "maximum", "minimum",
    "mean", "median",
)  # fmt: skip


def reading(function: Any, /, *args: Any, **kwargs: Any) -> Row:
    """A call that reads values in Python."""
    return Row(function, *args, **kwargs).but(data_dependent=True)


def writing(name: str, *args: Any, reads: bool = False, **kwargs: Any) -> Row:
    """A call that writes into its first argument, here a copy."""

    def call(xp: Namespace, x: Any, *rest: Any) -> Any:
        x = x.copy()
        getattr(xp, name)(x, *rest, **kwargs)
        return x

    return Row(call, *args).but(name=name, data_dependent=reads)


CASES = [
    *(Row(name, M) for name in ("zeros_like", "ones_like", "array", "asanyarray", "require")),
    Row("ascontiguousarray", M),
    Row("asfortranarray", M),
    Row("array", V, ndmin=3),
    Row("full", (2, 5), V),
    Row("full_like", M, reals()),
    Row("linspace", reals(2), reals(), 4, axis=1),
    Row("linspace", reals(), reals(), 4, endpoint=False, retstep=True),
    Row("logspace", reals(2), reals(), 3, base=2.0),
    reading("geomspace", POSITIVE, POSITIVE, 4),
    # Shapes
    *(Row(name, T) for name in ("ravel", "flip", "fliplr", "flipud", "matrix_transpose")),
    *(Row(f"atleast_{n}d", x) for n in (1, 2, 3) for x in (reals(), V)),
    *(Row("rot90", T, k, (2, 1)) for k in (1, 2, 3)),
    Row("ravel", M, "F"),
    Row("flip", T, (0, -1)),
    Row("swapaxes", T, 0, -2),
    Row("moveaxis", T, (0, 1), (-1, 0)),
    Row("rollaxis", T, 0, 2),
    Row("squeeze", reals(1, 3, 1), -1),
    Row("expand_dims", M, (0, -1)),
    Row("broadcast_arrays", reals(3, 1), V),
    # Joining
    Row("concatenate", [M, reals(3, 1), reals(3, 0)], -1),
    Row("concatenate", [Z, V], axis=None),
    Row("stack", [M, M], 1),
    *(Row(name, [V, V]) for name in ("hstack", "vstack", "dstack", "column_stack")),
    Row("append", M, V),
    Row("block", [[M, reals(3, 1)], [V]]),
    Row("array_split", V, 3),
    Row("split", M, [1, 3], 1),
    Row("hsplit", M, 2),
    Row("vsplit", M, 3),
    Row("dsplit", T, 2),
    Row("unstack", M, axis=1),
    # Repeating
    Row("repeat", M, 2, axis=0),
    Row("repeat", M, [2, 0, 1], axis=0),
    Row("tile", M, (2, 1, 2)),
    Row("resize", V, (3, 4)),
    Row("roll", M, 5),
    Row("roll", T, (1, -1, 2), (1, 2, 1)),
    Row("delete", M, [0, -1], 1),
    Row("insert", M, 1, reals(3), 1),
    Row("insert", V, [3, 0, 3], reals(3)),
    Row("meshgrid", V, reals(2), reals(3)),
    Row("meshgrid", V, reals(2), sparse=True, indexing="ij"),
    Row("sliding_window_view", M, (2, 3)).but(reference=np.lib.stride_tricks.sliding_window_view),
    reading("trim_zeros", V),
    *(Row("pad", reals(2, 3), ((3, 0), (2, 5)), mode) for mode in PAD_MODES),
    *(Row("pad", reals(3), (7, 4), mode, reflect_type="odd") for mode in PAD_MODES[2:4]),
    Row("pad", M, 1, "mean", stat_length=(1, 2)),
    Row(lambda xp, x, c: xp.pad(x, 1, constant_values=c), M, reals(2, 2)),
    Row(lambda xp, x, c: xp.pad(x, 2, "linear_ramp", end_values=c), M, reals(2)),
    # Gathering
    Row("take", M, integers(2, 3), 1),
    *(Row("take", M, integers(6, low=-20, high=20), mode=mode) for mode in ("wrap", "clip")),
    Row("take_along_axis", M, integers(3, 6), 1),
    Row("choose", integers(3, 4), [M, reals(4), reals()]),
    Row("select", [booleans(3, 4), booleans(4)], [M, reals(4)], reals()),
    reading("compress", booleans(4), M, 1),
    reading("extract", booleans(3, 4), M),
    reading(lambda xp, x: xp.piecewise(x, [x < 0, x > 1], [xp.sin, 2.0, xp.exp]), M),
    Row(lambda xp, x: xp.apply_along_axis(lambda v: v[:, None] * v, 1, x), T),
    Row(lambda xp, x: xp.apply_over_axes(xp.prod, x, (0, -1)), T),
    writing("put", M, integers(5, low=-12, high=12), reals(2)),
    writing("put_along_axis", M, integers(3, 2), reals(3, 2), 1),
    writing("putmask", M, booleans(3, 4), V),
    writing("place", M, booleans(3, 4), reals(2), reads=True),
    writing("copyto", M, reals(4), "same_kind", booleans(3, 4)),
    writing("fill_diagonal", M, reals(2)),
    writing("fill_diagonal", reals(5, 2), reals(), wrap=True),
    # Diagonals
    Row("diagonal", T, -1, 1, 2),
    Row("diagonal", Z, 1),
    Row("trace", T, 0, 0, 2),
    Row("diag", V, -1),
    Row("diag", M, 1),
    Row("diagflat", Z),
    Row("tril", T, -1),
    Row("triu", M, 1),
    # Positions
    *(reading(name, integers(3, 4)) for name in ("flatnonzero", "argwhere")),
    # NumPy gives the positions of these two as the columns of one matrix.
    reading("nonzero", integers(3, 4)).unlike_numpy(),
    reading("unravel_index", integers(5, high=24), (2, 3, 4), order="F").unlike_numpy(),
    *(reading(f"{name}_indices_from", reals(3, 3)) for name in ("tril", "triu", "diag")),
    reading("ravel_multi_index", (integers(5), integers(5, high=9)), (3, 4), ("raise", "wrap")),
    reading("ix_", integers(2), booleans(4)),
    reading("packbits", booleans(11)),
    reading("unpackbits", integers(3, high=256, dtype=np.uint8)),
]
