"""What may differ between the steps of one scan: an index, or a Python number that is an operand.

Either becomes one more operand, whose values at all the steps are the rows of a table.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pullback import _primitives as prim
from pullback._base.keys import fingerprint
from pullback._graph.op import Settings
from pullback._primitives.index_templates import ARRAY
from pullback._program.calls import Call
from pullback._registry.types import ArrayType

_WRITES = (prim.setitem, prim.add_at)
_INDEXED = (prim.getitem, *_WRITES)


def kind_of(call: Call) -> Hashable:
    """Give all that defines a call, but for strides and what may advance."""
    settings = call.settings
    if call.op in _INDEXED:
        settings = {"index": [*map(_entry_kind, settings["index"])]}
    takes_tables = _table_dtype(call) is not None
    kind = (
        call.op,
        call.device,
        fingerprint(settings),
        *[
            (x.shape, x.dtype, x.weak)
            if isinstance(x, ArrayType)
            else float
            if takes_tables and _may_advance(x, call)
            else fingerprint(x)
            for x in (*call.args, *(call.results or ()))
        ],
    )
    try:
        hash(kind)
    except TypeError:  # a setting that cannot be compared
        return call
    return kind


def _entry_kind(entry: object) -> object:
    if type(entry) is slice:
        return slice, entry.step
    return int if type(entry) is int else entry


def _may_advance(x: object, call: Call) -> bool:
    if call.op.name == "power" and x in (-1, 0.5):  # NumPy takes shortcuts, which differ at -inf
        return False
    return type(x) is float or (type(x) is int and abs(x) <= 2**53)


def _table_dtype(call: Call) -> np.dtype[Any] | None:
    """Give the dtype to which the op converts a Python number, where that is plain to see."""
    if call.op in _WRITES:
        arrays = call.args[:1]
    elif call.op.trusted and call.op.kind == "elementwise" and not call.is_replaced:
        arrays = call.args
    else:
        return None
    dtypes = {x.dtype for x in arrays if isinstance(x, ArrayType) and not x.weak} - {np.dtype(bool)}
    if not dtypes and call.results and call.results[0].dtype.kind == "f":  # where(mask, t, 0.0)
        return call.results[0].dtype
    return dtypes.pop() if len(dtypes) == 1 else None


def table_dtype(call: Call) -> np.dtype[Any] | None:
    """Give the dtype of an array that can take the place of a run-time float in this call."""
    dtype = _table_dtype(call)
    return dtype if dtype is not None and dtype.kind == "f" else None


class Advance(NamedTuple):
    """One call for all the steps."""

    settings: Settings
    replaced: dict[int, np.ndarray[Any, Any]]
    """By the position of a Python number among the operands, the table that replaces it."""
    inserted: dict[int, np.ndarray[Any, Any]]
    """Tables for new operands, each by the position that it takes."""


def advance(calls: Sequence[Call]) -> Advance | None:
    """Describe how calls of one kind differ, or give None if no table can."""
    call, replaced = calls[0], {}
    for position, _ in call.constants:
        numbers: list[Any] = [each.args[position] for each in calls]
        if len(set(map(repr, numbers))) > 1:
            if (table := _table_of(numbers, call)) is None:
                return None
            replaced[position] = table
    if call.op not in _INDEXED:
        return Advance(call.settings, replaced, {})
    index, inserted = list(call.settings["index"]), {}
    entries = [*zip(*(each.settings["index"] for each in calls), strict=True)]
    varying = [n for n, column in enumerate(entries) if column.count(column[0]) < len(column)]
    for n in varying:
        if type(index[n]) is int:
            table = np.array(entries[n], np.intp)
        elif _may_become_array(index, n):
            whole = range(call.args[0].shape[n - index[:n].count(None)])  # type: ignore[union-attr]
            rows = [whole[entry] for entry in entries[n]]
            if len(set(map(len, rows))) > 1:
                return None
            table = np.array(rows, np.intp)
        else:
            return None
        inserted[1 + (call.op in _WRITES) + index[:n].count(ARRAY)] = table
        index[n] = ARRAY
    return Advance({"index": tuple(index)}, replaced, inserted)


def _may_become_array(index: list[Any], n: int) -> bool:
    """Whether NumPy would leave the axis of the slice `index[n]` in its place, were it an array."""
    if ARRAY in index or Ellipsis in index:
        return False
    joined = [i for i, entry in enumerate(index) if i == n or type(entry) is int]
    return joined[-1] - joined[0] == len(joined) - 1


def _table_of(numbers: list[Any], call: Call) -> np.ndarray[Any, Any] | None:
    dtype = _table_dtype(call)
    assert dtype is not None
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not all(type(x) is int and limits.min <= x <= limits.max for x in numbers):
            return None
    with np.errstate(over="ignore"):
        return np.array(numbers, dtype)
