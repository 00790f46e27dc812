"""Which elements of a result depend on which of the argument, read from the graph.

Each step gets a boolean sparse matrix, with a row for each of its elements and a column for each
of the argument's.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback.graph import Step, trace
from pullback_scipy._common import Array, scipy

MOST_ENTRIES = 100_000_000
_KEEPING = ("identity", "source", "transfer")
_MOVING = ("broadcast_to", "concatenate", "getitem", "reshape", "setitem", "transpose")
_INDEXED_FROM = {"getitem": 1, "setitem": 2, "add_at": 2}
"""The position at which an op's inputs stop being data, and start being indices."""


def jacobian_sparsity(f: Callable[[Any], Any], x: Any) -> Any:
    """Give a boolean `csr_array` of shape `(f(x).size, x.size)` that covers the Jacobian.

    It holds for every `x` at which `f` applies the same ops with the same indices.
    """
    x = pb.asarray(x)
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
    sparse, parents = scipy("sparse"), _varying(step)
    stacked = sparse.vstack([found[parent] for parent in parents], format="csr")
    size, links = math.prod(step.shape), _links(step)
    if links is None:  # nothing is known of the op, so every element may depend on every input
        stacked = sparse.csr_array(np.ones((1, stacked.shape[0]), bool)) @ stacked
        links = [(np.arange(size), np.array(0))]
    pairs = [np.broadcast_arrays(*pair) for pair in links]
    targets, sources = (np.concatenate([pair[i].ravel() for pair in pairs]) for i in (0, 1))
    targets, sources = targets[sources >= 0], sources[sources >= 0]
    if np.diff(stacked.indptr)[sources].sum() > MOST_ENTRIES:
        raise ValueError(
            f"the sparsity pattern has over {MOST_ENTRIES:,} entries after {step.op.name}. If the "
            "Jacobian is sparse all the same, pass its pattern as sparsity=."
        )
    entries = (np.ones(len(targets), bool), (targets, sources))
    return sparse.csr_array(entries, shape=(size, stacked.shape[0])) @ stacked


def _numbered(shape: tuple[int, ...], start: int = 0) -> Array:
    return np.arange(start, start + math.prod(shape)).reshape(shape)


def _links(step: Step) -> list[tuple[Array, Array]] | None:
    """Pair the numbers of the step's elements with those that they read. A constant's is -1."""
    own, count = _numbered(step.shape), 0
    numbers: list[Array] = []
    for parent in step.inputs:
        if isinstance(parent, Step):
            numbers.append(_numbered(parent.shape, count))
            count += numbers[-1].size
        else:
            numbers.append(np.broadcast_to(-1, parent.shape))
    op, settings = step.op, step.settings
    name = next((n for n in (*_MOVING, "add_at", "sum") if op.name == n and op is pb.get_op(n)), "")
    if op.kind == "elementwise" or (op.kind == "rearrange" and op.name in _KEEPING):
        return [(own, read) for read in numbers]
    if name == "sum":
        axes = settings["axis"]
        return [(own if settings["keepdims"] else np.expand_dims(own, axes), numbers[0])]
    split = _INDEXED_FROM.get(name, len(numbers))
    indices = [
        pb.asarray(p.indices).to("cpu") for p in step.inputs[split:] if not isinstance(p, Step)
    ]
    if name == "add_at":
        return [
            (own, numbers[0]),
            (pb.get_op("getitem")(own, *indices, **settings).numpy(), numbers[1]),
        ]
    if name:
        return [(own, op(*numbers[:split], *indices, **settings).numpy())]
    return None
