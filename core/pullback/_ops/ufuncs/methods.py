"""The methods of a ufunc: `np.add.reduce`, `np.maximum.accumulate`, `np.add.at` and the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from pullback import _primitives as prim
from pullback._base.annotations import DTypeLike, Out
from pullback._graph.operands import convert, gather
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import indexing, layout
from pullback._ops.arrays import reductions, scans
from pullback._ops.arrays.creation import arange, ones_like, zeros, zeros_like
from pullback._ops.arrays.joining import concatenate, stack
from pullback._ops.arrays.shapes import moveaxis
from pullback._ops.common import accumulating, from_end, on_host, pointing, reshaped, to_end
from pullback._ops.converting import asarray
from pullback._ops.ufuncs import selection
from pullback._ops.ufuncs.selection import maximum
from pullback._ops.ufuncs.slopes import vanishing
from pullback._ops.ufuncs.ufunc import deliver
from pullback._ops.viewing import broadcast_to
from pullback._primitives.indexing import sliced

if TYPE_CHECKING:
    from pullback._ops.ufuncs.ufunc import Ufunc

Positions = np.ndarray[Any, Any]
_UNSET: Any = object()
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min",
               "logical_and": "all", "logical_or": "any"}  # fmt: skip
_SCANS = {"add": "cumsum", "multiply": "cumprod"}
_EXTREMES = frozenset({"maximum", "minimum", "fmax", "fmin"})
_ASSOCIATIVE = frozenset(
    {*_REDUCTIONS, *_EXTREMES, "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor", "gcd",
     "hypot", "logaddexp", "logaddexp2"}
)  # fmt: skip


def _operand(ufunc: Ufunc[Any], method: str, array: TensorLike, dtype: Any, out: Any) -> Tensor:
    """Give the array in the dtype that NumPy accumulates it in."""
    if ufunc.nin != 2 or ufunc.nout != 1:
        raise ValueError(f"{method} needs a ufunc of two inputs and one output")
    x = asarray(array)
    if dtype is None and out is not None:
        dtype = np.result_type(x.dtype, out.dtype)
    if isinstance(twin := getattr(np, ufunc.__name__, None), np.ufunc):
        dtype = twin.reduce(np.ones(1, x.dtype), dtype=dtype).dtype
    return prim.cast(x._plain(), dtype or x.dtype)


def reduce(
    ufunc: Ufunc[Any],
    array: TensorLike,
    axis: Any = 0,
    dtype: DTypeLike | None = None,
    out: Out | None = None,
    keepdims: bool = False,
    initial: TensorLike = _UNSET,
    where: TensorLike = True,
) -> Tensor:
    """Apply the ufunc along the axes, until one element is left of them."""
    x, name = _operand(ufunc, "reduce", array, dtype, out), ufunc.__name__
    every = axis is None or (not x.shape and axis in (0, -1))
    axes = tuple(range(x.ndim)) if every else normalize_axis_tuple(axis, x.ndim)
    if len(axes) > 1 and name not in _ASSOCIATIVE:
        raise ValueError(f"{name}.reduce depends on the order, so it takes at most one axis")
    given = initial is not _UNSET and initial is not None
    if name in _REDUCTIONS and not (given and name.startswith("logical")):
        options = {"initial": initial} if given else {}
        result = getattr(reductions, _REDUCTIONS[name])(
            x, axes, keepdims=keepdims, where=where, **options
        )
        return deliver(prim.cast(result, x.dtype), out, "unsafe")

    kept = [i for i in range(x.ndim) if i not in axes]
    shape, count = tuple(x.shape[i] for i in kept), int(np.prod([x.shape[i] for i in axes]))

    def as_rows(t: Tensor) -> Tensor:
        return broadcast_to(t, x.shape).transpose((*axes, *kept)).reshape((count, *shape))

    identity = getattr(getattr(np, name, None), "identity", None)
    if initial is _UNSET and identity is not None:
        initial, given = np.array(identity).astype(x.dtype), True
    if not given and (where is not True or not count):
        raise ValueError(f"{name}.reduce has no identity, so this reduction needs initial=")
    rows = as_rows(x)
    used = None if where is True else as_rows(convert(where, x.device, np.dtype(bool)))
    if given:
        first = broadcast_to(convert(initial, x.device, x.dtype), (1, *shape))
        rows = concatenate([first, rows])
        used = None if used is None else concatenate([ones_like(first, dtype=bool), used])
    result = _fold(ufunc, rows, used)
    if keepdims:
        result = reshaped(result, [1 if i in axes else n for i, n in enumerate(x.shape)])
    return deliver(
        layout.like_reduced(result, x, axes) if result.shape else result[()], out, "unsafe"
    )


def _fold(ufunc: Ufunc[Any], rows: Tensor, used: Tensor | None) -> Tensor:
    name = ufunc.__name__
    if name in ("fmax", "fmin"):  # all at once, so that ties share equally
        rows = rows if used is None else selection.where(used, rows, rows[0].detach())
        valid = (rows == rows) if used is None else (rows == rows) & used
        best = _pairwise(ufunc, rows.detach())
        return _shared(best, rows, valid & (rows == best), lambda t: t.sum(0))
    if name in _ASSOCIATIVE and used is None:
        return _pairwise(ufunc, rows)
    total = rows[0].copy()
    for i in range(1, len(rows)):
        step = ufunc(total, rows[i])
        total = step if used is None else selection.where(used[i], step, total)
    return total


def _pairwise(ufunc: Ufunc[Any], rows: Tensor) -> Tensor:
    while len(rows) > 1:
        half = len(rows) // 2
        joined = ufunc(rows[:half], rows[half : 2 * half])
        rows = concatenate([joined, rows[-1:]]) if len(rows) % 2 else joined
    return rows[0].copy()


def _ties(values: Tensor, best: Tensor) -> Tensor:
    return (values == best) | ((values != values) & (best != best))


def _shared(best: Tensor, values: Tensor, tied: Tensor, total: Callable[[Any], Any]) -> Tensor:
    """Give `best`, with the gradient of the mean of the values that tie for it."""
    if not values.requires_grad:
        return best
    values = accumulating(values)
    count = maximum(total(tied.astype(values.dtype)), 1)
    return best + prim.cast(
        total(vanishing.apply(selection.where(tied, values, 0))) / count, best.dtype
    )


def accumulate(
    ufunc: Ufunc[Any],
    array: TensorLike,
    axis: int = 0,
    dtype: DTypeLike | None = None,
    out: Out | None = None,
) -> Tensor:
    """Give every partial result of `reduce` along one axis."""
    x, name = _operand(ufunc, "accumulate", array, dtype, out), ufunc.__name__
    axis = normalize_axis_index(0 if axis is None and x.ndim == 1 else axis, x.ndim)
    if name in _SCANS:
        return deliver(getattr(scans, _SCANS[name])(x, axis, x.dtype), out, "unsafe")
    rows = moveaxis(x, axis, 0)
    if len(rows) < 2:
        result = rows.copy()
    elif name in _EXTREMES and x.requires_grad:
        result = prim.cast(_running_extreme(ufunc, accumulating(rows)), x.dtype)
    elif name in _ASSOCIATIVE:
        (result,) = _scan(lambda a, b: (ufunc(a[0], b[0]),), (rows,))
    else:
        partial = [rows[0]]
        for i in range(1, len(rows)):
            partial.append(ufunc(partial[-1], rows[i]))
        result = stack(partial)
    return deliver(layout.like(from_end(to_end(result, 0), axis), x), out, "unsafe")


def _scan(join: Callable[[Any, Any], Any], parts: tuple[Any, ...]) -> tuple[Any, ...]:
    """Scan with an associative function on tuples, in linear work and logarithmic depth."""
    count = len(parts[0])
    if count < 2:
        return parts
    odd = _scan(join, join([p[:-1:2] for p in parts], [p[1::2] for p in parts]))
    even = join([p[: (count - 1) // 2] for p in odd], [p[2::2] for p in parts])
    results = tuple(p.copy() for p in parts)
    for result, at_odd, at_even in zip(results, odd, even, strict=True):
        result[1::2], result[2::2] = at_odd, at_even
    return results


def _running_extreme(ufunc: Ufunc[Any], rows: Tensor) -> Any:
    def join(earlier: Any, later: Any) -> tuple[Tensor, ...]:
        best = ufunc(earlier[0], later[0])
        ties = [_ties(part[0], best) for part in (earlier, later)]
        sums = (
            selection.where(ties[0], earlier[i], 0) + selection.where(ties[1], later[i], 0)
            for i in (1, 2)
        )
        return best, *sums

    best, count, total = _scan(join, (rows.detach(), ones_like(rows), vanishing.apply(rows)))
    return best + total / count


def reduceat(
    ufunc: Ufunc[Any],
    array: TensorLike,
    indices: TensorLike,
    axis: int = 0,
    dtype: DTypeLike | None = None,
    out: Out | None = None,
) -> Tensor:
    """Reduce each of the slices that start at `indices`."""
    x = _operand(ufunc, "reduceat", array, dtype, out)
    rows = moveaxis(accumulating(x), axis, 0)
    starts = on_host(indices, "reduceat's indices").astype(
        np.intp,
        casting="same_kind" if np.size(indices) else "unsafe",  # type: ignore[arg-type]
    )
    if starts.ndim != 1 or (starts.size and not 0 <= starts.min() <= starts.max() < len(rows)):
        raise IndexError(f"reduceat takes a list of indices from 0 to {len(rows) - 1}")
    lengths = np.maximum(np.append(starts[1:], len(rows))[: len(starts)] - starts, 1)
    segments = np.repeat(np.arange(len(starts)), lengths - 1)
    first_of_rest = np.cumsum(lengths - 1) - (lengths - 1)
    rest = np.arange(len(segments)) + (starts + 1 - first_of_rest)[segments]
    result = rows[starts]
    at(ufunc, result, segments, rows[rest])
    result, axis = from_end(to_end(prim.cast(result, x.dtype), 0), axis), axis % x.ndim
    order = layout.broadcast_order(result.shape, (sliced(x, axis, 0, 1), range(x.ndim)))
    return deliver(layout.laid_out(result, order), out, "unsafe")


def outer(ufunc: Ufunc[Any], a: TensorLike, b: TensorLike, /, **options: Any) -> Tensor:
    """Apply the ufunc to every pair of an element of `a` and one of `b`."""
    if ufunc.nin != 2:
        raise ValueError("outer needs a ufunc of two inputs")
    (a, b), device = gather((a, b), f"{ufunc.__name__}.outer")
    a, b = convert(a, device), convert(b, device)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **options)  # type: ignore[no-any-return]


def at(ufunc: Ufunc[Any], a: Tensor, indices: Any, b: TensorLike | None = None, /) -> None:
    """Update `a[indices]` in place, once for each time that an index is repeated."""
    name = ufunc.__name__
    if not isinstance(a, Tensor):
        raise TypeError(f"{name}.at writes into a tensor, not into a {type(a).__name__}")
    if ufunc.nout != 1 or (b is None) != (ufunc.nin == 1):
        raise ValueError(f"{name}.at needs a second operand if, and only if, {name} takes two")
    if name == "add" and b is not None and (a.dtype.kind in "fc" or asarray(b).dtype == a.dtype):
        return indexing.add_at(a, indices, b)
    if name == "subtract" and a.dtype.kind in "fc":  # the same bits, with no look at the indices
        taken = convert(b, a.device)
        return indexing.add_at(a, indices, -prim.cast(taken, np.result_type(a.dtype, taken.dtype)))
    selected = on_host(_flat_positions(a, indices), f"the indices of {name}.at")
    touched, targets = np.unique(selected.ravel(), return_inverse=True)
    # Only these are read and written, so that a view beside them counts as unwritten.
    index = np.unravel_index(touched, a.shape) if a.shape else (None, ...)
    values = None if b is None else broadcast_to(convert(b, a.device), selected.shape).ravel()
    if touched.size:
        a[index] = _updated(ufunc, a[index].copy(), targets, values)
    return None


def _flat_positions(a: Tensor, indices: Any) -> Tensor:
    positions: Any = broadcast_to(zeros((), np.intp, device=a.device), a.shape)[indices]
    for axis, length in enumerate(a.shape):
        steps = pointing(arange(length, device=a.device), axis, a.ndim)
        positions = positions * length + broadcast_to(steps, a.shape)[indices]
    return positions  # type: ignore[no-any-return]


def _updated(ufunc: Ufunc[Any], flat: Tensor, targets: Positions, values: Tensor | None) -> Tensor:
    """Give the vector `flat` after the updates. It may be written to."""
    name = ufunc.__name__
    by_pairs = name in _EXTREMES or (name in _ASSOCIATIVE and len(targets) > len(flat))
    if values is None or not by_pairs or not _keeps_dtype(ufunc, flat, values):
        for turn in _turns(targets):
            operands = () if values is None else (values[turn],)
            flat[targets[turn]] = ufunc(flat[targets[turn]], *operands)
        return flat
    everywhere = np.concatenate([np.arange(len(flat)), targets])
    rivals = concatenate([flat, values], dtype=flat.dtype)
    if name not in _EXTREMES or not rivals.requires_grad:
        return _by_segment(ufunc, rivals, everywhere)

    def total(t: Tensor) -> Tensor:
        sums = zeros_like(t, shape=flat.shape)
        indexing.add_at(sums, everywhere, t)
        return sums

    best = _by_segment(ufunc, rivals.detach(), everywhere)
    return _shared(best, rivals, _ties(rivals, best[everywhere]), total)


def _keeps_dtype(ufunc: Ufunc[Any], flat: Tensor, values: Tensor) -> bool:
    """Whether no cast comes between two updates, so that they may be grouped in any way."""
    if ufunc.__name__ in _EXTREMES and flat.dtype.kind == "f" and values.dtype.kind != "c":
        return True  # rounding keeps the order
    return values.dtype == flat.dtype == ufunc(flat[:0], flat[:0]).dtype


def _by_segment(ufunc: Ufunc[Any], values: Tensor, segments: Positions) -> Tensor:
    """Reduce the values of each segment by pairs, in linear work and logarithmic depth."""
    order = np.argsort(segments, kind="stable")
    values, segments = values[order], segments[order]
    result = zeros_like(values, shape=segments[-1] + 1)
    while len(segments):
        is_first = (np.arange(len(segments)) - np.searchsorted(segments, segments)) % 2 == 0
        has_next = np.append(segments[1:] == segments[:-1], False)
        is_alone = ~has_next & np.append(True, ~has_next[:-1])
        result[segments[is_alone]] = values[np.flatnonzero(is_alone)]
        kept = np.flatnonzero(is_first & ~is_alone)
        paired = kept[has_next[kept]]
        joined = ufunc(values[paired], values[paired + 1])
        values, segments = values[kept], segments[kept]
        values[np.flatnonzero(has_next[kept])] = joined
    return result


def _turns(positions: Positions) -> list[Positions]:
    """Split the updates into turns, in order, so that no turn touches a position twice."""
    order = np.argsort(positions, kind="stable")
    ranked = positions[order]
    repeats = np.arange(len(order)) - np.searchsorted(ranked, ranked)
    by_turn = order[np.argsort(repeats, kind="stable")]
    return np.split(by_turn, np.cumsum(np.bincount(repeats))[:-1])
