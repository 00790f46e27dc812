"""Declaring an op whose kernel is a function of the backend's `special` module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback._graph.tensor import Tensor
from pullback._ops.ufuncs.ufunc import Ufunc, beside
from pullback._registry.backend import Array, Backend
from pullback._registry.op import Op
from pullback.errors import RuleError


def kernel_of(name: str, backend: Backend) -> Callable[..., Array]:
    found = getattr(getattr(backend, "special", None), name, None)
    if found is None:
        raise RuleError(
            f"backend {backend.name!r} has no kernel for special.{name}. Give it one with the "
            'pullback_kernel hook, or move the tensors with .to("cpu").'
        )
    return found  # type: ignore[no-any-return]


def special(name: str, inputs: str = "x", /, **rules: Callable[..., Any] | None) -> Ufunc:
    """Declare `scipy.special.<name>`. To differentiate an input that has no rule is an error."""

    def kernel(*arrays: Array, backend: Backend) -> Array:
        dtype = np.result_type(*(getattr(x, "dtype", x) for x in arrays), 1.0)
        values = kernel_of(name, backend)(*arrays)
        narrows = dtype.itemsize < values.dtype.itemsize and dtype.kind == values.dtype.kind
        return values.astype(dtype) if narrows else values

    op = Op(
        kernel, name=name, inputs=inputs.split(), kind="elementwise", pure=True, holomorphic=True
    )
    return Ufunc(op.backward(**rules), module="scipy.special")


def alike(g: Tensor, *operands: Any) -> list[Tensor]:
    """Give a rule's operands as tensors of the dtype of `g`, so that none widens the result."""
    return [beside(operand, g) for operand in operands]
