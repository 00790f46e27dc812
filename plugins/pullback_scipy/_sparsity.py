"""Which elements of a result depend on which of the argument, read from the graph.

Each step gets a boolean sparse matrix, with a row for each of its elements and a column for each
of the argument's.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import pullback as pb
from pullback.graph import Step, trace
from pullback_scipy._common import Array, scipy

Stage: TypeAlias = tuple[int, list[tuple[Array, Array]]]
"""A count of elements, and pairs of their numbers with those that they read. A constant's is -1."""

MOST_ENTRIES = 100_000_000
_KEEPING = ("identity", "source", "transfer")
_MOVING = ("broadcast_to", "concatenate", "diagonal", "getitem", "reshape", "setitem", "transpose")
_ALONG_AXES = (
    "cumprod", "cumsum", "euclidean_norm", "log_softmax_along", "logsumexp_along", "max", "min",
    "norm_slope", "prod", "softmax_along", "sort", "sum",
)  # fmt: skip
_CONVOLUTIONS = {"conv": "y", "conv_transpose": "x", "conv_weight": "w"}
"""Which of the input, the weight and the output each gives."""
_KNOWN = (*_MOVING, *_ALONG_AXES, *_CONVOLUTIONS, "add_at", "matmul", "scipy.sparse_product")
_INDEXED_FROM = {"getitem": 1, "setitem": 2, "add_at": 2}
"""The position at which an op's inputs stop being data, and start being indices."""


def jacobian_sparsity(f: Callable[[Any], Any], x: Any) -> Any:
    """Give a boolean `csr_array` of shape `(f(x).size, x.size)` that covers the Jacobian.

    It holds at every `x` of this shape. So an index that depends on `x` counts as reading any
    element, and a Python branch on a value of `x` is an error.
    """
    patterns = []
    try:  # as a batch of one, in which whatever depends on the values of x is mapped
        pb.vmap(lambda x: patterns.append(pattern_at(f, x)))(pb.asarray(x).detach()[None])
    except pb.errors.TrackingError as error:
        raise pb.errors.TrackingError(
            "jacobian_sparsity: what f does depends on the values of x, so no one pattern holds "
            "for all of them. Use pb.where, or let sparse_jacobian find the pattern at each x."
        ) from error
    return patterns[0]


def pattern_at(f: Callable[[Any], Any], x: pb.Tensor) -> Any:
    """Give the pattern for the ops that `f` applies at `x`, with the indices that they have."""
    steps, sparse = trace(f, x), scipy("sparse")
    if not steps:
        return sparse.csr_array((pb.asarray(f(x)).size, x.size), dtype=bool)
    uses = collections.Counter(parent for step in steps for parent in _varying(step))
    found = {steps[0]: sparse.eye_array(x.size, dtype=bool, format="csr")}
    with pb.device("cpu"):
        for step in steps[1:]:
            found[step] = _pattern(step, found)
            for parent in _varying(step):
                uses[parent] -= 1
                if not uses[parent]:
                    del found[parent]
    return found[steps[-1]].sorted_indices()


def _varying(step: Step) -> list[Step]:
    return [parent for parent in step.inputs if isinstance(parent, Step)]


def _pattern(step: Step, found: dict[Step, Any]) -> Any:
    sparse = scipy("sparse")
    pattern = sparse.vstack([found[parent] for parent in _varying(step)], format="csr")
    for count, links in _stages(step):
        pairs = [np.broadcast_arrays(*pair) for pair in links]
        targets, sources = (np.concatenate([pair[i].ravel() for pair in pairs]) for i in (0, 1))
        targets, sources = targets[sources >= 0], sources[sources >= 0]
        entries = (np.ones(len(targets), bool), (targets, sources))
        reading = sparse.csr_array(entries, shape=(count, pattern.shape[0]))
        most = np.minimum(reading @ np.diff(pattern.indptr).astype(np.int64), pattern.shape[1])
        if most.sum() > MOST_ENTRIES:
            raise ValueError(
                f"the sparsity pattern has over {MOST_ENTRIES:,} entries after {step.op.name}. If "
                "the Jacobian is sparse all the same, pass its pattern as sparsity=."
            )
        pattern = reading @ pattern
    return pattern


def _numbered(shape: tuple[int, ...], start: int = 0) -> Array:
    return np.arange(start, start + math.prod(shape)).reshape(shape)


def _stages(step: Step) -> list[Stage]:
    """Say which elements of its inputs each element of a step reads."""
    own, count = _numbered(step.shape), 0
    numbers: list[Array] = []
    for parent in step.inputs:
        if isinstance(parent, Step):
            numbers.append(_numbered(parent.shape, count))
            count += numbers[-1].size
        else:
            numbers.append(np.broadcast_to(-1, parent.shape))
    op, settings = step.op, step.settings
    name = op.name if op.name in _KNOWN and op is pb.get_op(op.name) else ""
    if op.kind == "elementwise" or (op.kind == "rearrange" and op.name in _KEEPING):
        return [(own.size, [(own, read) for read in numbers])]
    if name in _ALONG_AXES:
        return _through_groups(own, [(numbers[0], settings["axis"])])
    if name == "scipy.sparse_product":
        pattern, values = settings["pattern"], numbers[0].reshape(-1, *[1] * (own.ndim - 1))
        sums = own[pattern.rows]
        return [(own.size, [(sums, values), (sums, numbers[1][pattern.columns])])]
    if name == "matmul":
        return _through_groups(own, [(numbers[0], -1), (numbers[1], -2)])
    if name in _CONVOLUTIONS:
        arrays = {_CONVOLUTIONS[name]: own, **dict(zip(op.inputs, numbers, strict=True))}
        terms = _terms(arrays["x"], arrays["w"], arrays["y"], **settings)
        return [(own.size, [(terms[_CONVOLUTIONS[name]], terms[read]) for read in op.inputs])]
    split = _INDEXED_FROM.get(name, len(numbers))
    indices = _known_indices(step.inputs[split:])
    if not name or indices is None:
        return _through_groups(own, [(read.ravel(), 0) for read in numbers])
    if name == "add_at":
        written = pb.get_op("getitem")(own, *indices, **settings).numpy()
        return [(own.size, [(own, numbers[0]), (written, numbers[1])])]
    return [(own.size, [(own, op(*numbers[:split], *indices, **settings).numpy())])]


def _terms(x: Array, w: Array, y: Array, groups: int, **steps: Any) -> dict[str, Array]:
    """Broadcast a convolution's three arrays to (batch, group, output, channel, *overlaps)."""
    outputs, channels = len(w) // groups, w.shape[1]
    x = x.reshape(len(x), groups, 1, channels, *x.shape[2:])
    y = y.reshape(len(y), groups, outputs, 1, *y.shape[2:])
    w = w.reshape(1, groups, outputs, channels, *w.shape[2:])
    axes = zip(steps["stride"], steps["offset"], steps["dilation"], strict=True)
    for axis, (stride, before, dilation) in enumerate(axes, 4):
        at = np.arange(y.shape[axis])[:, None] * stride + np.arange(w.shape[axis]) * dilation
        positions, taps = np.nonzero((before <= at) & (at < before + x.shape[axis]))
        x = x.take(at[positions, taps] - before, axis)
        w, y = w.take(taps, axis), y.take(positions, axis)
    return {"x": x, "w": w, "y": y}


def _through_groups(own: Array, reads: list[tuple[Array, Any]]) -> list[Stage]:
    """Each element reads all along some axes of each input. The inputs' other axes broadcast.

    Merging each such group first keeps the count of links linear.
    """
    merging, spreading, count = [], [], 0
    for numbers, axes in reads:
        groups = _numbered(np.sum(numbers, axes, keepdims=True).shape, count)
        merging.append((groups, numbers))
        spreading.append((own.reshape(groups.shape) if groups.size == own.size else own, groups))
        count += groups.size
    return [(count, merging), (own.size, spreading)]


def _known_indices(inputs: Sequence[Any]) -> list[Array] | None:
    """Give the values of an op's indices, or None if they differ between examples of a `vmap`."""
    try:
        return [pb.asarray(constant.indices).numpy() for constant in inputs]
    except pb.errors.TrackingError:
        return None
