"""Declaring an op whose kernel is a function of the backend's `special` module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback._graph.op import Op
from pullback._graph.tensor import Tensor
from pullback._ops.approximations.lowering import SPECIAL, lowers_as
from pullback._ops.ufuncs.ufunc import Binary, Ufunc, Unary, beside
from pullback._registry.backend import AnyBackend, Array
from pullback.errors import MissingKernelError

SCIPY = "scipy.special"


def kernel_of(name: str, backend: AnyBackend) -> Callable[..., Array]:
    found = getattr(getattr(backend, "special", None), name, None)
    if found is None:
        raise MissingKernelError(
            f"backend {backend.name!r} has no kernel for special.{name}. Give it one with the "
            'pullback_kernel hook, or move the tensors with .to("cpu").'
        )
    return found  # type: ignore[no-any-return]


def special(name: str, /, *, scalar: str | None = None, **rule: Callable[..., Any] | None) -> Unary:
    """Declare `scipy.special.<name>`, of the one input that the rule is given for."""
    return Unary(_op(name, *rule, scalar=scalar).backward(**rule), module=SCIPY)


def special_of_two(
    name: str, inputs: str, /, *, scalar: str | None = None, **rules: Callable[..., Any] | None
) -> Binary:
    """Declare one of two inputs. To differentiate an input that has no rule is an error."""
    return Binary(_op(name, *inputs.split(), scalar=scalar).backward(**rules), module=SCIPY)


def special_of_many(name: str, inputs: str, /, **rules: Callable[..., Any]) -> Ufunc[Tensor]:
    """Declare one of more inputs than two."""
    return Ufunc(_op(name, *inputs.split()).backward(**rules), module=SCIPY)


def unwidened(name: str, backend: AnyBackend, *arrays: Array) -> Array:
    """Call the backend's function, some of whose loops are for float64 alone."""
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in arrays), 1.0)
    values = kernel_of(name, backend)(*arrays)
    narrows = dtype.itemsize < values.dtype.itemsize and dtype.kind == values.dtype.kind
    return values.astype(dtype) if narrows else values


def _op(name: str, *inputs: str, scalar: str | None = None) -> Op[..., Array]:
    def kernel(*arrays: Array, backend: AnyBackend) -> Array:
        return unwidened(name, backend, *arrays)

    declared = Op(
        kernel,
        name=name,
        inputs=inputs,
        kind="elementwise",
        pure=True,
        trusted=True,
        holomorphic=True,
        scalar=scalar,
    )
    if name in SPECIAL:
        lowers_as(declared, SPECIAL[name])
    return declared


def alike(g: Tensor, *operands: Any) -> list[Tensor]:
    """Give a rule's operands as tensors of the dtype of `g`, so that none widens the result."""
    return [beside(operand, g) for operand in operands]
