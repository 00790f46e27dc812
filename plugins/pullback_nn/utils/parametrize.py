"""Computing a module's tensor from others, by modules of your own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import pullback as pb
from pullback import Tensor
from pullback_nn._containers import ModuleDict, ModuleList
from pullback_nn._hooks import Computed
from pullback_nn._module import Module
from pullback_nn._parameter import Parameter

__all__ = [
    "ParametrizationList", "is_parametrized", "register_parametrization",
    "remove_parametrizations",
]  # fmt: skip

_M = TypeVar("_M", bound=Module)


class ParametrizationList(ModuleList):
    """The steps that compute one tensor, and the `original` or `original0`, ... that they take."""

    def _originals(self) -> list[Tensor]:
        return [getattr(self, name) for name in (*self._parameters, *self._buffers)]

    def forward(self) -> Any:
        first, *others = self
        x = first(*self._originals())
        for step in others:
            x = step(x)
        return x

    def right_inverse(self, value: Any) -> None:
        """Set the originals so that they give `value`."""
        with pb.no_grad():
            for step in reversed(self):
                if not hasattr(step, "right_inverse"):
                    raise TypeError(f"to be assigned to, {type(step).__name__} needs right_inverse")
                value = step.right_inverse(value)
            pairs = list(zip(self._originals(), _several(value), strict=True))
            for original, new in pairs:
                if new.shape != original.shape:
                    raise ValueError(f"cannot assign shape {new.shape} to {original.shape}")
            for original, new in pairs:
                original[...] = new


class _Parametrized(Computed):
    def __init__(self, name: str) -> None:
        self.name = name

    def value(self, module: Module) -> Any:
        return module.parametrizations[self.name]()

    def assign(self, module: Module, value: Any) -> None:
        module.parametrizations[self.name].right_inverse(pb.asarray(value).detach())


def _several(value: Any) -> Sequence[Tensor]:
    return value if isinstance(value, list | tuple) else [value]


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether that tensor has a parametrization, or with no name whether any has."""
    computed = module._attachments.computed
    names = {name for name, x in computed.items() if isinstance(x, _Parametrized)}
    return bool(names) if tensor_name is None else tensor_name in names


def register_parametrization(
    module: _M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> _M:
    """Have each read of a parameter or buffer give `parametrization(original)`.

    If it has a `right_inverse`, that gives the original, or several. Unless `unsafe`, it must keep
    the tensor's shape and dtype.
    """
    is_first = not is_parametrized(module, tensor_name)
    if is_first and (module._parameters | module._buffers).get(tensor_name) is None:
        raise ValueError(f"this {type(module).__name__} has no parameter or buffer {tensor_name!r}")
    tensor = getattr(module, tensor_name)
    parametrization.train(module.training)
    with pb.no_grad():
        start = tensor.detach()
        if is_first and hasattr(parametrization, "right_inverse"):
            start = parametrization.right_inverse(start)
        result = tensor if unsafe else parametrization(*_several(start))
    if (result.shape, result.dtype) != (tensor.shape, tensor.dtype):
        raise ValueError(
            f"the parametrization turns {tensor.dtype} {tensor.shape} into {result.dtype} "
            f"{result.shape}. If that is meant, pass unsafe=True."
        )
    if is_first:
        steps = _holding(tensor, start, is_trained=tensor_name in module._parameters)
        if not is_parametrized(module):
            module.parametrizations = ModuleDict()
        module.parametrizations[tensor_name] = steps
        delattr(module, tensor_name)
    module.parametrizations[tensor_name].append(parametrization)
    module._attachments.compute(tensor_name, _Parametrized(tensor_name))
    return module


def _holding(tensor: Tensor, start: Any, is_trained: bool) -> ParametrizationList:
    """A single original is the tensor itself, so that an optimiser that has it goes on working."""
    steps = ParametrizationList()
    register = steps.register_parameter if is_trained else steps.register_buffer
    if isinstance(start, Tensor) and (start.shape, start.dtype) == (tensor.shape, tensor.dtype):
        with pb.no_grad():
            tensor[...] = start
        register("original", tensor)
        return steps
    for n, part in enumerate(_several(start)):
        name = "original" if isinstance(start, Tensor) else f"original{n}"
        register(name, Parameter(part, tensor.requires_grad) if is_trained else part)
    return steps


def remove_parametrizations(module: _M, tensor_name: str, leave_parametrized: bool = True) -> _M:
    """Make the tensor plain again, with its computed value or else with its original one."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{tensor_name!r} of this {type(module).__name__} has no parametrization")
    steps = module.parametrizations[tensor_name]
    tensor, *others = steps._originals()
    if leave_parametrized:
        with pb.no_grad():
            value = steps().detach()
            if not others and (value.shape, value.dtype) == (tensor.shape, tensor.dtype):
                tensor[...] = value
            else:
                tensor = Parameter(value, tensor.requires_grad) if steps._parameters else value
    elif others:
        raise ValueError(f"{tensor_name!r} has several originals, so leave it parametrized")
    module._attachments.compute(tensor_name, None)
    del module.parametrizations[tensor_name]
    if not module.parametrizations:
        del module.parametrizations
    register = module.register_parameter if steps._parameters else module.register_buffer
    register(tensor_name, tensor)
    return module
