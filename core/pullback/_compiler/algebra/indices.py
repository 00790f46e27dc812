"""NumPy's indexing, restated as regions and subscripts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pullback._compiler.algebra.expr import Expr, Region, Shape, broadcast_shapes
from pullback.errors import NotFusable


class Selection(NamedTuple):
    """What an index takes.

    It is gathered with the subscripts' axes first, and then every other axis of the `region`. To
    give NumPy's result, that is reshaped to `shape`, and transposed by `order`.
    """

    region: Region
    subscripts: dict[int, Expr]
    """The integer arrays, by the axis that each indexes."""
    gathered: Shape
    shape: Shape
    order: Shape


def select(index: Sequence[Any], shape: Shape) -> Selection:
    if type(index) is not tuple:
        raise TypeError(f"an index must be a tuple, not {index!r}")
    if not all(map(_is_understood, index)):
        raise NotFusable("its index is not made of integers and slices")
    used = sum(entry is not None and entry is not Ellipsis for entry in index)
    at = index.index(Ellipsis) if Ellipsis in index else len(index)
    region: list[range] = []
    subscripts: dict[int, Expr] = {}
    rest: list[int] = []
    before = None  # the number of the result's axes that come before the subscripts'
    for entry in (*index[:at], *[slice(None)] * (len(shape) - used), *index[at + 1 :]):
        if entry is None:
            rest.append(1)
            continue
        taken = range(shape[len(region)])
        if type(entry) is slice:
            taken = taken[entry]
            rest.append(len(taken))
        elif type(entry) is int:
            taken = range(taken[entry], taken[entry] + 1)
        else:
            subscripts[len(region)] = entry
        if before is None and type(entry) is not slice:
            before = len(rest)
        region.append(range(taken[0], taken[0] + 1) if len(taken) == 1 else taken)
    own = broadcast_shapes([(), *(x.shape for x in subscripts.values())])
    advanced = [i for i, entry in enumerate(index) if isinstance(entry, int | Expr)]
    if before is None or advanced[-1] - advanced[0] >= len(advanced):  # they are not side by side
        before = 0
    first, others = range(len(own)), range(len(own), len(own) + len(rest))
    return Selection(
        tuple(region),
        subscripts,
        (*own, *(len(taken) for axis, taken in enumerate(region) if axis not in subscripts)),
        (*own, *rest),
        (*others[:before], *first, *others[before:]),
    )


def _is_understood(entry: object) -> bool:
    if isinstance(entry, Expr):
        return entry.dtype.kind in "iu"
    return entry is None or entry is Ellipsis or type(entry) in (int, slice)
