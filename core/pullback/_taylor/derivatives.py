"""`derivatives` and `laplacian`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from pullback import _primitives as prim
from pullback._base.mode import get_mode, switched
from pullback._base.trees import flatten, flatten_like, tree_map, unflatten
from pullback._engine.hooks import check_forward_mode
from pullback._engine.smoothing import with_detours
from pullback._graph.markers import stop_gradient
from pullback._graph.node import Node
from pullback._graph.operands import common_device, convert
from pullback._graph.tensor import Tensor, is_tracked
from pullback._imperative.backward import own_memory
from pullback._taylor.series import Expansion
from pullback._transforms import vmap
from pullback._transforms.arguments import check_callable, tangent_for
from pullback._transforms.differentiating import Differentiation
from pullback._transforms.signatures import P, Transformed
from pullback._transforms.transformed import transformed

MAX_ORDER = 100
"""Each order nests the expansion one call deeper, and k! leaves floating point at 171."""

LAPLACIAN_CHUNK = 256


def derivatives(f: Callable[[Any], Any], x: Any, order: int, direction: Any = None) -> list[Any]:
    """Return the derivatives of `t -> f(x + t * direction)` at 0, of order 0 to `order`.

    The cost is polynomial in the order, and the results can themselves be differentiated.

    Args:
        x: A number, an array, or nested lists, tuples and dicts of them.
        direction: Of the structure and shapes of `x`. None means ones, which gives the ordinary
            derivatives of a function of one number, or of one that acts pointwise.
    """
    check_callable("derivatives", f)
    if isinstance(order, bool) or not hasattr(order, "__index__") or not 0 <= order <= MAX_ORDER:
        raise ValueError(f"derivatives: order must be an integer from 0 to {MAX_ORDER}: {order!r}")
    call = Differentiation("derivatives", x, flatten(direction)[0])
    try:
        directions = _directions(call, direction)
        leaves, structure = flatten(call.run(f))
        outputs = [call.as_output(leaf) for leaf in leaves]
        nodes, tracked_outside = call.path(outputs)
        check_forward_mode("derivatives", nodes)
        record = tracked_outside or (
            get_mode().recording and any(map(is_tracked, directions.values()))
        )
        rows = _higher(outputs, nodes, directions, operator.index(order), record)
        results = [call.leave(outputs), *(call.leave(row, record) for row in rows)]
        return [unflatten(structure, row) for row in results]
    finally:
        call.finish()


def _directions(call: Differentiation, direction: Any) -> dict[Node, Tensor]:
    if direction is None:
        return {n: prim.filled(n.shape, 1, n.dtype, n.device) for n in call.sources}
    found = {}
    parts = flatten_like(call.structure, direction, "derivatives: the direction")
    for node, part in zip(call.sources, parts, strict=True):
        tensor = tangent_for("derivatives", node, part)
        found[node] = tensor if get_mode().recording else stop_gradient(tensor)
    return found


def _higher(
    outputs: list[Tensor],
    nodes: list[Node],
    directions: dict[Node, Tensor],
    order: int,
    record: bool,
) -> list[list[Tensor]]:
    expansion = Expansion(directions)
    try:
        with switched(recording=record, watch=None), np.errstate(all="ignore"):
            schedule = expansion.schedule(*with_detours(nodes))
            wanted = [expansion.series.get(y._node) if y._node else None for y in outputs]
            rows = []
            for k in range(1, order + 1):
                for series in schedule:
                    series.extend_to(k)
                terms = [None if series is None else series[k] for series in wanted]
                rows.append(
                    [_derivative(term, k, y) for term, y in zip(terms, outputs, strict=True)]
                )
            return rows
    finally:
        expansion.close()


def _derivative(term: Tensor | None, k: int, like: Tensor) -> Tensor:
    if term is None:
        return own_memory([prim.zeros_for(like)])
    # In float64, since k! alone overflows the narrow dtypes long before a derivative does.
    wide = prim.cast(term, np.result_type(term.dtype, np.float64))
    return prim.cast(wide * float(math.factorial(k)), term.dtype)


@overload
def laplacian(f: Callable[P, Any]) -> Transformed[P, Any]: ...
@overload
def laplacian(f: Callable[..., Any], x: Any) -> Any: ...
def laplacian(f: Callable[..., Any], x: Any = None) -> Any:
    """Make a function that sums the second derivatives of `f` over its first argument.

    `laplacian(f, x)` is short for `laplacian(f)(x)`. For many points, map it with `vmap`.
    """

    check_callable("laplacian", f)

    def of(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten(x)
        device = common_device(leaves, "laplacian")
        shapes = [convert(leaf, device).shape for leaf in leaves]
        ends = np.cumsum([0, *map(math.prod, shapes)]).tolist()

        def second(unit: Tensor) -> Any:
            parts = [unit[a:b].reshape(s) for a, b, s in zip(ends, ends[1:], shapes, strict=False)]
            direction = unflatten(structure, parts)
            return derivatives(lambda x: f(x, *args, **kwargs), x, 2, direction)[2]

        total = None
        for start in range(0, max(ends[-1], 1), LAPLACIAN_CHUNK):
            units = np.eye(max(min(LAPLACIAN_CHUNK, ends[-1] - start), 1), ends[-1], start)
            part = tree_map(lambda y: y.sum(axis=0), vmap(second)(convert(units, device)))
            total = part if total is None else tree_map(operator.add, total, part)
        return total

    return transformed(of, laplacian, f) if x is None else of(x)
