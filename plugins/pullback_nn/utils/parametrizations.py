"""Weight norm and spectral norm as parametrizations. `parametrize` removes them."""

from __future__ import annotations

from typing import TypeVar

from pullback import Tensor
from pullback_nn._module import Module
from pullback_nn.functional._normalisation import normalize
from pullback_nn.utils import _norms
from pullback_nn.utils.parametrize import register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

_M = TypeVar("_M", bound=Module)
_FIRST_ITERATIONS = 15


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        self.dim = dim

    def forward(self, g: Tensor, v: Tensor) -> Tensor:
        return _norms.with_magnitude(g, v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return _norms.magnitude(weight, self.dim), weight


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, iterations: int, eps: float, dim: int) -> None:
        _norms.check_iterations(iterations)
        self.n_power_iterations, self.eps, self.dim = iterations, eps, dim
        if weight.ndim > 1:
            matrix = _norms.as_matrix(weight, dim)
            u, v = _norms.random_directions(matrix, eps)
            _norms.power_iterate(matrix, u, v, _FIRST_ITERATIONS, eps)
            self.register_buffer("_u", u)
            self.register_buffer("_v", v)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.eps)
        if self.training:
            matrix = _norms.as_matrix(weight, self.dim)
            _norms.power_iterate(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return _norms.over_spectral_norm(weight, self._u, self._v, self.dim)

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Train a weight as a magnitude and a direction. It also loads `weight_g` and `weight_v`."""
    register_parametrization(module, name, _WeightNorm(dim))
    renamed = {f"{name}_{x}": f"parametrizations.{name}.original{n}" for n, x in enumerate("gv")}
    module._renamed = {**module._renamed, **renamed}
    return module


def spectral_norm(
    module: _M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _M:
    """Divide a weight by its largest singular value, which each read in training refines."""
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"this {type(module).__name__} has no parameter or buffer {name!r}")
    step = _SpectralNorm(weight, n_power_iterations, eps, _norms.output_axis(module, dim))
    return register_parametrization(module, name, step)
