"""Taking matrices as SciPy does: one dtype, batches, finite values, and one triangle."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._common import on_cpu
from pullback_scipy._operands import tensors


def operands(caller: str, *values: Any, finite: bool = False, cpu: bool = False) -> list[Tensor]:
    """Give tensors of one of LAPACK's dtypes.

    Args:
        finite: Refuse infinities and NaNs, as `check_finite` asks.
        cpu: The caller needs a routine that only the CPU has.
    """
    found = [on_cpu(caller, value) for value in values] if cpu else tensors(*values)
    dtypes = (x.dtype if x.dtype.kind in "fc" else np.float64 for x in found)
    dtype = np.result_type(np.float32, *dtypes)
    if finite:
        found = [finite_only(caller, x) for x in found]
    return [x if x.dtype == dtype else x.astype(dtype) for x in found]


def finite_only(caller: str, x: Tensor) -> Tensor:
    return checked(x, pb.isfinite(x), ValueError, f"{caller}: array must not contain infs or NaNs")


def check_matrices(caller: str, *matrices: Tensor, square: bool = True) -> None:
    """SciPy raises a `ValueError` or a `LinAlgError`, which is both."""
    for a in matrices:
        if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
            wanted = "a square matrix" if square else "a matrix"
            raise np.linalg.LinAlgError(
                f"{caller} needs {wanted} or a stack of them, not shape {a.shape}"
            )


def square_matrix(caller: str, a: Any, *, finite: bool = False, cpu: bool = False) -> Tensor:
    """Give a square matrix or a stack of them. A single number is a matrix of one row."""
    (matrix,) = operands(caller, a, finite=finite, cpu=cpu)
    matrix = matrix.reshape(1, 1) if matrix.size == 1 and matrix.ndim < 2 else matrix
    check_matrices(caller, matrix)
    return matrix


def check_right_side(caller: str, rows: int, b: Tensor) -> None:
    if not b.ndim or b.shape[-2:][0] != rows:
        raise ValueError(
            f"{caller} needs a right side with as many rows as the matrix, {rows}, and its shape "
            f"is {b.shape}. For a stack of vectors, pass b[..., None]."
        )


def over_batches(f: Callable[..., Any], ranks: Sequence[int], *inputs: Tensor) -> Any:
    """Apply `f`, whose inputs have at most these ranks, along the leading axes of larger ones."""
    stacks = [x.shape[: max(x.ndim - rank, 0)] for x, rank in zip(inputs, ranks, strict=True)]
    if not any(stacks):
        return f(*inputs)
    whole = np.broadcast_shapes(*stacks)

    def flat(x: Tensor, stack: tuple[int, ...]) -> Tensor:
        core = x.shape[len(stack) :]
        return pb.broadcast_to(x, whole + core).reshape(math.prod(whole), *core) if stack else x

    mapped = pb.vmap(f, in_axes=tuple(0 if stack else None for stack in stacks))
    found = mapped(*map(flat, inputs, stacks))
    return pb.tree.map(lambda y: y.reshape(whole + y.shape[1:]), found)


def adjoint(a: Tensor) -> Tensor:
    return pb.conj(a.mT) if a.dtype.kind == "c" else a.mT


def hermitian_part(a: Tensor) -> Tensor:
    return (a + adjoint(a)) * 0.5


def identity_like(a: Tensor) -> Tensor:
    return pb.eye(a.shape[-2], a.shape[-1], dtype=a.dtype, device=a.device)


def triangle_of(a: Tensor, lower: bool) -> Tensor:
    """The mask of one triangle, with the diagonal."""
    steps = pb.arange(a.shape[-1], dtype=np.int32, device=a.device)
    return steps[:, None] >= steps if lower else steps[:, None] <= steps


def mirrored(a: Tensor, lower: bool, *, hermitian: bool = True) -> Tensor:
    """The whole matrix that LAPACK takes one triangle to stand for."""
    if not hermitian or a.dtype.kind != "c":
        return pb.where(triangle_of(a, lower), a, a.mT)
    diagonal = pb.eye(a.shape[-1], dtype=bool, device=a.device)
    return pb.where(diagonal, a.real, pb.where(triangle_of(a, lower), a, adjoint(a)))


def transposed_by(caller: str, trans: int | str, a: Tensor) -> Tensor:
    """Apply LAPACK's code for nothing, the transpose or the conjugate transpose."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f'{caller}: trans must be "N", "T", "C" or 0 to 2, not {trans!r}')
    return a if trans in (0, "N") else a.mT if trans in (1, "T") else adjoint(a)
