"""The norms and the exponential of a sparse matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy import linalg
from pullback_scipy._checked import checked
from pullback_scipy._operands import tensors
from pullback_scipy._pattern import summed_at
from pullback_scipy._unsupported import refuses, unsupported
from pullback_scipy.linalg._operands import operands
from pullback_scipy.sparse._base import Sparse, as_sparse, issparse
from pullback_scipy.sparse._entries import Entries, known
from pullback_scipy.sparse._formats import csr_array

_TERMS, _RADIUS = 30, 3.5
"""Up to this 1-norm, so many terms are exact to double precision (Al-Mohy and Higham, 2011)."""


def _line_norms(matrix: Sparse, ord: Any, axis: int) -> Tensor:
    """The vector norm of each column, for axis 0, or of each row."""
    values, pattern = (matrix.T if axis == 0 else matrix)._sorted()
    if ord in (np.inf, -np.inf):
        magnitudes = abs(matrix)
        return (magnitudes.max if ord > 0 else magnitudes.min)(axis).toarray().ravel()  # type: ignore[no-any-return]
    if ord == 0:
        return summed_at(pattern.rows, (values != 0).astype(int), pattern.shape[0])
    if isinstance(ord, str):
        raise ValueError(f"norm: {ord!r} is no order of a vector's norm")
    power = 2 if ord is None else ord
    totals = summed_at(pattern.rows, abs(values) ** power, pattern.shape[0])
    return pb.where(totals == 0, 0, pb.where(totals == 0, 1, totals) ** (1 / power))


def norm(x: Any, ord: Any = None, axis: Any = None) -> Tensor:
    """Give a norm of a sparse matrix, or along an axis the norm of each column or row."""
    if not issparse(x):
        raise TypeError("norm takes a sparse matrix. For a dense one, use pb.linalg.norm.")
    matrix = as_sparse(x)
    if matrix.ndim == 1:
        return pb.linalg.norm(matrix.toarray(), ord, axis)
    axes = np.lib.array_utils.normalize_axis_tuple((0, 1) if axis is None else axis, 2)
    if len(axes) == 1:
        return _line_norms(matrix, ord, axes[0])
    if ord in (None, "f", "fro"):
        return pb.linalg.norm(matrix._sorted().values)
    if ord in (2, -2):
        raise unsupported("norm", "ord", ord, "Take the root of eigsh(x.T @ x, 1).")
    if ord not in (1, -1, np.inf, -np.inf):
        raise ValueError(f"norm: {ord!r} is no order of a matrix's norm")
    sums = _line_norms(matrix, 1, axes[abs(ord) != 1])
    return sums.max() if ord > 0 else sums.min()


def expm(A: Any) -> Any:
    """Give the exponential of a square matrix. It is computed densely, and is sparse if `A` is."""
    if not issparse(A):
        return linalg.expm(A)
    matrix = as_sparse(A)
    return matrix._like(Entries.of_dense(linalg.expm(matrix.toarray())), matrix._result_format)


def _repeated(count: Tensor, step: Callable[[Any, Any], Any], state: Any) -> Any:
    """Call `step(i, state)` from 1 to `count`. A mapped or traced count needs a traced loop."""
    if (times := known(count)) is None:
        return pb.while_loop(
            lambda pair: pair[0] <= count, lambda pair: (pair[0] + 1, step(*pair)), (1, state)
        )[1]
    for i in range(1, int(times) + 1):
        state = step(i, state)
    return state


def _advanced(matrix: Any, x: Tensor, time: Any) -> Tensor:
    """Give `expm(time * matrix) @ x`, in steps that are short enough for a Taylor series."""
    fixed = matrix.with_values(matrix.values.detach()) if issparse(matrix) else matrix.detach()
    diagonal = fixed.diagonal()
    shift = diagonal.mean()  # so that a decaying solution is not a sum of terms that cancel
    sizes = abs(fixed).sum(axis=0) - abs(diagonal) + abs(diagonal - shift)
    steps = pb.maximum(pb.ceil(abs(time) * sizes.max() / _RADIUS), 1).detach()
    message = "expm_multiply: the matrix or the time is not finite"
    steps = checked(steps, pb.isfinite(steps), ValueError, message)
    stride = (time / steps).astype(sizes.dtype)

    def add_term(k: Any, sums: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        term = (matrix @ sums[0] - shift * sums[0]) * (stride / k).astype(stride.dtype)
        return term, sums[1] + term

    def step(_: Any, x: Tensor) -> Any:
        terms = pb.asarray(_TERMS, device=x.device)
        return _repeated(terms, add_term, (x, x))[1] * pb.exp(stride * shift)

    found: Tensor = _repeated(steps, step, x)
    return found


@refuses(traceA="It is computed from the matrix.")
def expm_multiply(
    A: Any,
    B: Any,
    start: Any = None,
    stop: Any = None,
    num: int | None = None,
    endpoint: bool | None = None,
    traceA: Any = None,
) -> Any:
    """Give `expm(A) @ B`, or stack `expm(t * A) @ B` for the times of `linspace(start, stop)`."""
    if hasattr(A, "matvec"):
        raise TypeError("expm_multiply takes a matrix, whose norm sets its steps, and no operator")
    dense = as_sparse(B).toarray() if issparse(B) else B
    if issparse(A):
        sparse = as_sparse(A, tensors(dense)[0].device)
        values, x = operands("expm_multiply", sparse.values, dense)
        matrix: Any = csr_array(sparse.with_values(values))
    else:
        matrix, x = operands("expm_multiply", A, dense)
    if matrix.ndim != 2 or x.ndim not in (1, 2) or matrix.shape != (len(x), len(x)):
        raise ValueError(f"expm_multiply cannot multiply {x.shape} by the shape {matrix.shape}")
    if start is stop is num is endpoint is None:
        found = _advanced(matrix, x, 1.0)
        return as_sparse(B)._like(Entries.of_dense(found)) if issparse(B) else found
    count, is_closed = 50 if num is None else num, endpoint is None or endpoint
    gap = (stop - start) / max(count - is_closed, 1)
    states = [_advanced(matrix, x, start)]
    for _ in range(count - 1):
        states.append(_advanced(matrix, states[-1], gap))
    return pb.stack(states)
