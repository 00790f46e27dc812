"""The older weight norm and spectral norm, which keep `weight_g` and the like in the layer."""

from __future__ import annotations

from typing import Any, ClassVar, TypeVar

from pullback import Tensor
from pullback.extend import watch
from pullback_nn._hooks import Computed
from pullback_nn._module import Module
from pullback_nn._parameter import Parameter
from pullback_nn.utils import _norms

M = TypeVar("M", bound=Module)


class _Suffixed(Computed):
    suffixes: ClassVar[tuple[str, ...]]

    def __init__(self, name: str) -> None:
        self.name, self.members = name, [f"{name}_{suffix}" for suffix in self.suffixes]

    def parts(self, module: Module) -> list[Tensor]:
        return [getattr(module, member) for member in self.members]

    def assign(self, module: Module, value: Any) -> None:
        raise TypeError(f"{self.name!r} is computed from {self.members}. Write to those.")

    def attach(self, module: Module, *parts: Tensor) -> None:
        delattr(module, self.name)
        for member, part in zip(self.members, parts, strict=True):
            is_trained = isinstance(part, Parameter)
            (module.register_parameter if is_trained else module.register_buffer)(member, part)
        module._attachments.compute(self.name, self)

    def settled(self, module: Module) -> Any:
        """The value that the attribute keeps once this is removed."""
        return self.value(module)

    @classmethod
    def remove(cls, module: M, name: str, what: str) -> M:
        if not isinstance(self := module._attachments.computed.get(name), cls):
            raise ValueError(f"{name!r} of this {type(module).__name__} has no {what}")
        weight = Parameter(self.settled(module), self.parts(module)[0].requires_grad)
        module._attachments.compute(name, None)
        for member in self.members:
            delattr(module, member)
        module.register_parameter(name, weight)
        return module


class _WeightNorm(_Suffixed):
    suffixes = ("g", "v")

    def __init__(self, name: str, dim: int | None) -> None:
        super().__init__(name)
        self.dim = dim

    def value(self, module: Module) -> Tensor:
        g, v = self.parts(module)
        return _norms.with_magnitude(g, v, self.dim)


class _SpectralNorm(_Suffixed):
    suffixes = ("orig", "u", "v")

    def __init__(self, name: str, iterations: int, eps: float, dim: int) -> None:
        super().__init__(name)
        self.iterations, self.eps, self.dim, self.has_run = iterations, eps, dim, False

    def prepare(self, module: Module) -> None:
        self.has_run = True
        if module.training:
            weight, u, v = self.parts(module)
            matrix = _norms.as_matrix(weight, self.dim)
            _norms.power_iterate(matrix.T, v, u, self.iterations, self.eps)

    def value(self, module: Module) -> Tensor:
        """Until the first call it is the original, as in PyTorch: programs initialise that so."""
        return self.settled(module) if watch(lambda: self.has_run) else self.parts(module)[0]

    def settled(self, module: Module) -> Tensor:
        weight, u, v = self.parts(module)
        return _norms.over_spectral_norm(weight, u, v, self.dim)


def _parameter(module: Module, name: str) -> Tensor:
    if name in module._attachments.computed:
        raise ValueError(f"{name!r} of this {type(module).__name__} is normalised already")
    if (parameter := module._parameters.get(name)) is None:
        raise ValueError(f"this {type(module).__name__} has no parameter {name!r}")
    return parameter


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight as a magnitude `weight_g` and a direction `weight_v`."""
    weight = _parameter(module, name)
    parts = _norms.magnitude(weight, dim), weight
    _WeightNorm(name, dim).attach(module, *(Parameter(x, weight.requires_grad) for x in parts))
    return module


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide `weight_orig` by its largest singular value, which each call in training refines."""
    weight, dim = _parameter(module, name), _norms.output_axis(module, dim)
    _norms.check_iterations(n_power_iterations)
    directions = _norms.random_directions(_norms.as_matrix(weight, dim), eps)
    _SpectralNorm(name, n_power_iterations, eps, dim).attach(module, weight, *directions)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with the value that it has now."""
    return _WeightNorm.remove(module, name, "weight_norm")


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its normalised value."""
    return _SpectralNorm.remove(module, name, "spectral_norm")
