"""The mathematics of weight norm and spectral norm, which both of PyTorch's interfaces share."""

from __future__ import annotations

from numpy.lib.array_utils import normalize_axis_index

import pullback as pb
from pullback import Tensor
from pullback_nn._convolution import ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from pullback_nn._module import Module
from pullback_nn._precision import widened, widening, working_dtype
from pullback_nn.functional._normalisation import normalize


@widening()
def magnitude(v: Tensor, dim: int | None) -> Tensor:
    """The norm of each slice along `dim`. As in PyTorch, None and -1 ask for that of the whole."""
    if dim is None or dim == -1:
        return pb.linalg.vector_norm(v)
    kept = normalize_axis_index(dim, v.ndim)
    others = tuple(axis for axis in range(v.ndim) if axis != kept)
    return pb.linalg.vector_norm(v, axis=others, keepdims=True)


@widening()
def with_magnitude(g: Tensor, v: Tensor, dim: int | None) -> Tensor:
    return v * (g / magnitude(v, dim))


def output_axis(module: Module, dim: int | None) -> int:
    is_transposed = isinstance(module, ConvTranspose1d | ConvTranspose2d | ConvTranspose3d)
    return int(is_transposed) if dim is None else dim


def check_iterations(count: int) -> None:
    if count < 1:
        raise ValueError(f"n_power_iterations must be at least 1, not {count}")


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return pb.moveaxis(weight, dim, 0).reshape(weight.shape[dim], -1)


def random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    """Give unit vectors u and v from which to start the power iteration."""
    dtype = working_dtype(matrix.dtype)
    draws = (pb.random.standard_normal(n, dtype, device=matrix.device) for n in matrix.shape)
    return [normalize(x, dim=0, eps=eps).astype(matrix.dtype) for x in draws]


def power_iterate(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """Move `left` and then `right` towards the matrix's first singular vectors, in place."""
    with pb.no_grad():
        values = widened(matrix.detach())
        for _ in range(count):
            left[...] = normalize(values @ right.detach(), dim=0, eps=eps)
            right[...] = normalize(left.detach() @ values, dim=0, eps=eps)


@widening()
def over_spectral_norm(weight: Tensor, u: Tensor, v: Tensor, dim: int) -> Tensor:
    """The vectors count as constants, which at convergence gives the norm's true gradient."""
    return weight / (u.detach() @ (as_matrix(weight, dim) @ v.detach()))
