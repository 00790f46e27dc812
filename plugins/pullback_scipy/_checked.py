"""Raising an error that depends on values, in a way that `vmap` and `jit` keep."""

from __future__ import annotations

from typing import Any

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, batched_input


@pb.op(name="scipy.checked", kind="linear", pure=True, view=True, trusted=True)
def checked_op(x: Array, condition: Array, *, error: type[Exception], message: str) -> Array:
    if not condition.all():
        raise error(message)
    return x


checked_op.backward(x=lambda g: g)
checked_op.shape(lambda x, condition, **_: (x.shape, x.dtype))


@checked_op.batch
def _(mapped: tuple[bool, bool], x: Tensor, condition: Tensor, **settings: Any) -> Tensor:
    return checked_op.apply(batched_input(mapped, (x, condition), 0), condition, **settings)


@checked_op.lower
def _(build: pb.extend.Lowering, out: Any, x: Any, condition: Any, **_: Any) -> Any:
    build.require(condition)
    return x


def checked(x: Tensor, condition: Tensor, error: type[Exception], message: str) -> Tensor:
    """Give `x` if the condition holds at all its elements. The check runs if the result is used."""
    return checked_op.apply(x, condition, error=error, message=message)
