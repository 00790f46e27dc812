"""Sparse Jacobians and Hessians: columns that share no row come from one forward pass."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback_scipy._common import Array, scipy
from pullback_scipy._sparse import SparseMatrix
from pullback_scipy._sparsity import jacobian_sparsity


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
    given = jacobian_sparsity(f, x) if sparsity is None else sparsity
    pattern = scipy("sparse").csc_array(given, dtype=bool, copy=True)
    pattern.sum_duplicates()
    colours, entries = colour_columns(pattern), pattern.tocoo()

    def along(direction: Array) -> pb.Tensor:
        if pattern.shape[1] == x.size:
            tangent = pb.ravel(pb.jvp(f, (x,), (direction.reshape(x.shape).astype(x.dtype),))[1])
            if tangent.size == pattern.shape[0]:
                return tangent
        raise ValueError(f"sparsity has shape {pattern.shape}, and not (f(x).size, x.size)")

    entry_colours = colours[entries.col]
    parts = [
        along(colours == colour)[entries.row[entry_colours == colour]]
        for colour in range(colours.max(initial=0) + 1)
    ]
    values = pb.concatenate(parts)[np.argsort(np.argsort(entry_colours, kind="stable"))]
    jacobian = SparseMatrix(values, entries.row, entries.col, pattern.shape)
    if sparsity is not None:
        _check_complete(jacobian, along)
    return jacobian


def _check_complete(jacobian: SparseMatrix, along: Callable[[Array], pb.Tensor]) -> None:
    """A pattern that misses an entry corrupts others, which a random direction shows."""
    probe = np.random.default_rng(0).uniform(1, 2, jacobian.shape[1])
    matrix = jacobian.with_values(jacobian.values.detach()).to_scipy()
    error = abs(matrix @ probe - along(probe).detach().numpy())
    sizes, eps = abs(matrix) @ probe, np.finfo(matrix.dtype).eps
    wrong = np.flatnonzero(error > np.sqrt(eps) * sizes + 100 * eps * sizes.max(initial=0))
    if wrong.size:
        raise ValueError(
            f"sparsity misses an entry in row {wrong[0]}. Leave it out to read it from the graph."
        )


def sparse_hessian(f: Callable[[Any], Any], x: Any, sparsity: Any = None) -> SparseMatrix:
    """Give the Hessian of the scalar `f` at `x`. See `sparse_jacobian`."""
    return sparse_jacobian(pb.grad(f), x, sparsity)
