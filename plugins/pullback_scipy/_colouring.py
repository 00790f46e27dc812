"""Sparse Jacobians and Hessians.

Columns that share no row come from one forward pass. A few long rows would spoil that, so they are
set aside, and those that share no column come from one reverse pass.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, scipy
from pullback_scipy._sparse import SparseMatrix
from pullback_scipy._sparsity import pattern_at


def colour_columns(pattern: Any) -> Array:
    """Give each column of a CSC pattern the least colour that none of its rows has yet."""
    taken = [0] * pattern.shape[0]  # a bit for each colour
    all_rows, colours = pattern.indices.tolist(), []
    for start, stop in itertools.pairwise(pattern.indptr.tolist()):
        rows, forbidden = all_rows[start:stop], 0
        for row in rows:
            forbidden |= taken[row]
        free = ~forbidden & (forbidden + 1)
        for row in rows:
            taken[row] |= free
        colours.append(free.bit_length() - 1)
    return np.array(colours, np.intp)


def sparse_jacobian(f: Callable[[Any], Any], x: Any, sparsity: Any = None) -> SparseMatrix:
    """Give the Jacobian of `f` at the real array `x`, of shape `(f(x).size, x.size)`.

    Args:
        sparsity: A matrix that is nonzero wherever the Jacobian may be. It is checked with one more
            pass. By default it is read from the graph.
    """
    x = pb.asarray(x)
    if x.dtype.kind != "f":
        raise TypeError(f"a sparse Jacobian or Hessian needs a real floating x, not {x.dtype}")
    given = pattern_at(f, x) if sparsity is None else sparsity
    pattern = scipy("sparse").csr_array(given, dtype=bool, copy=True)
    pattern.sum_duplicates()
    entries = pattern.tocoo()

    def flat(x: pb.Tensor) -> pb.Tensor:
        y = pb.ravel(f(x))
        if (y.size, x.size) != pattern.shape:
            raise ValueError(f"sparsity has shape {pattern.shape}, and not {(y.size, x.size)}")
        return y

    def along(direction: Array) -> Tensor:
        return pb.jvp(flat, (x,), (direction.reshape(x.shape).astype(x.dtype),))[1]

    def across(weights: Array) -> Tensor:
        y, pull = pb.vjp(flat, x)
        rows = pb.ravel(pull(weights)[0])
        return rows + 1j * pb.ravel(pull(1j * weights)[0]) if y.dtype.kind == "c" else rows

    is_long = _long_rows(pattern)[entries.row]
    short, long = np.flatnonzero(~is_long), np.flatnonzero(is_long)
    passes = list(_passes(along, short, entries.row, entries.col, pattern.shape))
    if long.size:
        passes += _passes(across, long, entries.col, entries.row, pattern.shape[::-1])
    found, parts = zip(*passes, strict=True)
    values = pb.concatenate(parts)[np.argsort(np.concatenate(found))]
    jacobian = SparseMatrix(values, entries.row, entries.col, pattern.shape)
    if sparsity is None:
        return jacobian
    return jacobian.with_values(complete(values, _incomplete_rows(jacobian, along)))


def _long_rows(pattern: Any) -> Array:
    """Mark the rows that are cheaper in reverse mode. In forward mode, each entry takes a pass."""
    lengths = np.diff(pattern.indptr)
    falling = np.concatenate([np.sort(lengths)[::-1], [0]])
    return np.asarray(lengths > falling[np.argmin(np.arange(len(falling)) + falling)])


def _passes(
    product: Callable[[Array], Any], chosen: Array, rows: Array, columns: Array, shape: Any
) -> Iterator[tuple[Array, pb.Tensor]]:
    """Find the chosen entries of a matrix from its products. Give some, and their values, each."""
    pattern = scipy("sparse").csc_array((chosen >= 0, (rows[chosen], columns[chosen])), shape=shape)
    colours = np.where(np.diff(pattern.indptr), colour_columns(pattern), -1)
    entry_colours = colours[columns[chosen]]
    for colour in range(colours.max(initial=0) + 1):
        found = chosen[entry_colours == colour]
        yield found, product((colours == colour).astype(float))[rows[found]]


def _incomplete_rows(jacobian: SparseMatrix, along: Callable[[Array], pb.Tensor]) -> Any:
    """A pattern that misses an entry corrupts others, which a random direction shows."""
    probe = np.random.default_rng(0).uniform(1, 2, jacobian.shape[1])
    with np.errstate(all="ignore"):
        error = abs(jacobian @ probe - along(probe))
        sizes = jacobian.with_values(abs(jacobian.values)) @ probe
    eps = float(np.finfo(pb.result_type(jacobian.values, 1.0)).eps)
    largest = pb.max(pb.where(pb.isfinite(sizes), sizes, 0), initial=0)
    return error > eps**0.5 * sizes + min(100 * eps, eps**0.5) * largest


@pb.op(name="scipy.complete", fixed_shape=True)
def complete(values: Array, incomplete_rows: Array) -> Array:
    """Give `values`, or refuse them. As an op, the check runs under `vmap` and `jit` too."""
    if incomplete_rows.any():
        raise ValueError(
            f"sparsity misses an entry in row {int(incomplete_rows.argmax())}. Leave it out to "
            "read it from the graph."
        )
    return values


complete.backward(values=lambda g: g, incomplete_rows=None)


def sparse_hessian(f: Callable[[Any], Any], x: Any, sparsity: Any = None) -> SparseMatrix:
    """Give the Hessian of the scalar `f` at `x`. See `sparse_jacobian`."""
    return sparse_jacobian(pb.grad(f), x, sparsity)
