"""What an op's scalar expression or lowering rule computes, worked out with NumPy.

`jit` may choose not to fuse an op, and may have no compiler, so it is no judge.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback._compiler.algebra.complexes import as_pairs, from_pairs, input_of, paired
from pullback._compiler.algebra.expr import Builder, Expr, Region, reachable
from pullback._compiler.algebra.lowering import lower
from pullback._program.calls import Call
from pullback._registry.types import layout_of

_Values = np.ndarray[Any, Any]


def lowered_values(call: Call, inputs: Sequence[Any]) -> list[_Values] | None:
    """Give the results for these inputs, or None if a requirement of the rule does not hold."""
    build = Builder(len(inputs))
    operands = [
        input_of(build, layout_of(x), n) if isinstance(x, np.ndarray) else x
        for n, x in enumerate(inputs)
    ]
    results = lower(build, call, operands)
    roots = [paired(build, x) for x in results]
    with np.errstate(all="ignore"), pb.device("cpu"):
        arrays = [as_pairs(x) if isinstance(x, np.ndarray) else x for x in inputs]
        values = _evaluate([*roots, *build.required], [*arrays, *build.tables])
    if not all(values[x].all() for x in build.required):
        return None
    pairs = zip(roots, results, strict=True)
    return [from_pairs(np.array(values[root], order="C"), x.dtype) for root, x in pairs]


def _evaluate(roots: Sequence[Expr], inputs: Sequence[Any]) -> dict[Expr, _Values]:
    values: dict[Expr, _Values] = {}
    for expr in reachable(roots):
        value = inputs[expr.data] if expr.kind == "input" else _value(expr, values)
        values[expr] = np.asarray(value).astype(expr.dtype)
    return values


def _value(expr: Expr, values: dict[Expr, _Values]) -> Any:
    args = [values[x] for x in expr.args]
    match expr.kind:
        case "constant":
            return expr.number()
        case "map" if expr.data[0] == "routine":
            return np.broadcast_to(_evaluate([expr.data[1]], args)[expr.data[1]], expr.shape)
        case "map" if expr.data[0] != "cast":
            return pb.get_op(expr.data[0]).apply(*map(pb.tensor, args)).numpy()
        case "reduce":
            return getattr(np, expr.data[0])(args[0], axis=expr.data[1], keepdims=True)
        case "matmul":
            return args[0] @ args[1]
        case "concatenate":
            return np.concatenate(args, expr.data)
        case "update":
            (region, adds), updated = expr.data, args[0].copy()
            updated[_index(region)] = updated[_index(region)] + args[1] if adds else args[1]
            return updated
        case "empty":
            return np.zeros(expr.shape)
        case "gather":
            return _indexed_axes_first(args[0], *expr.data)[_subscripts(args[1:], *expr.data)]
        case "scatter":
            (*how, adds), updated = expr.data, args[0].copy()
            write: Any = np.add.at if adds else operator.setitem
            write(_indexed_axes_first(updated, *how), _subscripts(args[2:], *how), args[1])
            return updated
        case "slice":
            return args[0][_index(expr.data)]
        case "transpose":
            return args[0].transpose(expr.data)
        case "reshape":
            return args[0].reshape(expr.shape)
    return np.broadcast_to(args[0], expr.shape)


def _index(region: Region) -> tuple[Any, ...]:
    return np.ix_(*map(list, region))


def _indexed_axes_first(x: _Values, region: Region, axes: Sequence[int]) -> _Values:
    part = x[*(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in region)]
    return np.moveaxis(part, axes, range(len(axes)))


def _subscripts(
    arrays: Sequence[_Values], region: Region, axes: Sequence[int]
) -> tuple[_Values, ...]:
    """Drop the axes by which they broadcast against the rest of the region."""
    return tuple(x.reshape(x.shape[: x.ndim - len(region) + len(axes)]) for x in arrays)
