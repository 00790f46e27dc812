"""Lowering an elementwise op by running its forward, on a backend whose arrays are symbols."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable
from types import SimpleNamespace

from pullback._compiler.algebra.expr import Expr
from pullback._compiler.algebra.lowering import Lowering, Value
from pullback._compiler.algebra.symbolic import Symbolic, routine, where
from pullback._graph.op import Op
from pullback._ops.approximations import bessel, elementary, error, gamma
from pullback._ops.common import AnyOp
from pullback._registry.types import ArrayType
from pullback.errors import NotFusable

SPECIAL: dict[str, Callable[..., Symbolic]] = {
    name: getattr(module, name)
    for module in (bessel, elementary, error, gamma)
    for name in module.__all__
}


class _Namespace:
    """What an elementwise forward uses of NumPy. Within a routine, every value is one number."""

    where = staticmethod(where)

    def __getattr__(self, name: str) -> Callable[..., Symbolic]:
        return lambda x, *others: x.ufunc(name, *others)

    def broadcast_to(self, x: Symbolic, shape: object) -> Symbolic:
        return x

    def full_like(self, x: Symbolic, fill: float) -> Symbolic:
        return x.constant(fill)


SYMBOLIC_BACKEND = SimpleNamespace(
    namespace=_Namespace(), special=SimpleNamespace(**SPECIAL), on_host=False
)


def lowers_as(op: Op, function: Callable[..., Symbolic]) -> None:
    """Have the op fuse as `function(*symbols, **settings)`, in the dtype of its result."""

    @op.lower
    def _(build: Lowering, out: ArrayType, *inputs: Value, **settings: Hashable) -> Expr:
        if out.dtype.kind != "f":
            raise NotFusable(f"it has no scalar expression for {out.dtype}")
        return routine(build, function, [build.cast(x, out.dtype) for x in inputs], **settings)[0]


def lowers_as_written(op: AnyOp) -> AnyOp:
    """Have the op fuse as its forward would run on a device, where it looks at no value."""
    assert op.forward is not None
    takes_backend = "backend" in inspect.signature(op.forward).parameters
    supplied = (
        {"backend": SYMBOLIC_BACKEND} if takes_backend else {"xp": SYMBOLIC_BACKEND.namespace}
    )
    lowers_as(op, functools.partial(op.forward, **supplied))
    return op
