"""An elementwise function with the arguments and methods of a NumPy ufunc."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback._graph.mode import get_mode
from pullback._graph.operands import convert, gather
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, TensorLike, is_tracked
from pullback._ops import indexing
from pullback._ops import primitives as prim
from pullback._registry.op import Op
from pullback.errors import TrackingError


class Ufunc:
    """An elementwise function that takes `out=`, `where=` and `dtype=`, as NumPy's do.

    Args:
        op: The op that it applies, if there is one.
        compute: The function of the inputs alone, where that is more than applying `op`.
    """

    __name__: str

    def __init__(
        self,
        op: Op | None,
        compute: Callable[..., Any] | None = None,
        *,
        nout: int = 1,
        module: str = "numpy",
    ) -> None:
        if op is not None:
            self.op = op
            self.__name__, self.nin = op.name, len(op.inputs)
        else:
            assert compute is not None
            self.__name__, self.nin = compute.__name__.lstrip("_"), compute.__code__.co_argcount
        self.compute: Callable[..., Any] = compute or self.op.apply
        self.nout = nout
        self.__doc__ = f"`{module}.{self.__name__}` for tensors."
        self.__module__ = "pullback" if module == "numpy" else "pullback.special"

    def __call__(self, *args: TensorLike, **options: Any) -> Any:
        if not options and len(args) == self.nin:
            return self.compute(*args)
        inputs, outputs = args[: self.nin], args[self.nin :]
        if len(inputs) < self.nin or len(outputs) > self.nout or (outputs and "out" in options):
            raise TypeError(
                f"{self.__name__}() takes {self.nin} input(s) and at most {self.nout} output(s), "
                f"but got {len(args)} positional arguments"
            )
        if outputs:
            options["out"] = outputs + (None,) * (self.nout - len(outputs))
        if unknown := options.keys() - _OPTIONS:
            raise TypeError(f"{self.__name__}() got an unexpected argument {unknown.pop()!r}")
        return self.with_options(inputs, **options)

    def with_options(
        self,
        inputs: Sequence[TensorLike],
        out: Any = None,
        where: TensorLike = True,
        dtype: Any = None,
        signature: Any = None,
        casting: Any = "same_kind",
        order: Any = "K",
        subok: bool = True,
    ) -> Any:
        targets = out if isinstance(out, tuple) else (out,) * (self.nout if out is None else 1)
        if len(targets) != self.nout:
            raise ValueError(f"{self.__name__}: out must be a tuple of {self.nout} array(s)")
        if dtype is not None or signature is not None or casting not in ("same_kind", "unsafe"):
            inputs = self._cast(inputs, dtype, signature, casting)
        if where is True:
            results = self.compute(*inputs)
        else:
            with np.errstate(all="ignore"):  # `where=` is how users step round a division by zero
                results = self.compute(*inputs)
        if self.nout == 1:
            return deliver(results, targets[0], where, casting, order)
        pairs = zip(results, targets, strict=True)
        return tuple(deliver(result, target, where, casting, order) for result, target in pairs)

    def _cast(self, inputs: Sequence[Any], dtype: Any, signature: Any, casting: Any) -> list[Any]:
        """Cast the inputs to the dtypes of the loop that NumPy would choose."""
        operands, device = gather(inputs, self.__name__)
        twin = getattr(np, self.__name__, None)
        if isinstance(twin, np.ufunc):
            given = [_loop_type(x) for x in operands]
            signature = signature or (None,) * self.nin + (dtype,) * self.nout
            loop = twin.resolve_dtypes(
                (*given, *(None,) * self.nout), signature=signature, casting=casting
            )
        else:
            loop = (dtype,) * self.nin
        return [convert(x, device, own) for x, own in zip(operands, loop, strict=False)]

    def __getattr__(self, name: str) -> Any:
        """The methods, which load on first use."""
        if name not in METHODS:
            raise AttributeError(f"a ufunc has no attribute {name!r}")
        from pullback._ops.ufuncs import methods

        return getattr(methods, name).__get__(self)

    def __repr__(self) -> str:
        return f"<pullback ufunc {self.__name__!r}>"

    def __reduce__(self) -> str:
        return self.__name__


METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")
_OPTIONS = {"out", "where", "dtype", "signature", "casting", "order", "subok"}


def _loop_type(operand: Any) -> Any:
    if type(operand) is bool:
        return np.dtype(bool)
    return type(operand) if type(operand) in PYTHON_SCALARS else operand.dtype


def composite(compute: Callable[..., Any]) -> Ufunc:
    """Make a ufunc of a function that is written with other ops."""
    return Ufunc(None, compute)


def constant(name: str, *inputs: str) -> Ufunc:
    """Declare a ufunc that is flat wherever it is continuous, or whose values are not floating."""
    return Ufunc(prim.elementwise(name, *inputs).backward(**dict.fromkeys(inputs)))


def unary(name: str, rule: Callable[..., Any], *, holomorphic: bool = True) -> Ufunc:
    """Declare the namespace's function of that name, with the rule for its input `x`."""
    return Ufunc(prim.elementwise(name, "x", holomorphic=holomorphic).backward(x=rule))


def binary(name: str, a: Callable[..., Any] | None, b: Callable[..., Any] | None) -> Ufunc:
    """Declare the namespace's function of that name, with the rules for its inputs."""
    return Ufunc(prim.elementwise(name, "a", "b").backward(a=a, b=b))


def deliver(
    result: Tensor,
    out: Any,
    where: TensorLike = True,
    casting: Any = "same_kind",
    order: Any = "K",
) -> Any:
    """Give a result as NumPy would: written to `out` if there is one, and only `where` asked."""
    if out is not None:
        if not isinstance(out, Tensor | np.ndarray):
            raise TypeError(f"out must be a tensor or a NumPy array, not {type(out).__name__}")
        if not np.can_cast(result.dtype, out.dtype, casting):
            raise TypeError(
                f"cannot cast a result of {result.dtype} to the output's {out.dtype} by the rule "
                f"{casting!r}"
            )
    if where is not True:
        where = convert(where, result.device)
        if where.dtype.kind != "b":
            raise TypeError(f"where= takes booleans, not {where.dtype}")
    if isinstance(out, np.ndarray):
        mode = get_mode()
        if is_tracked(result) and mode.recording and mode.watch is None:
            raise TrackingError(
                "a NumPy array cannot hold a tracked result: it would drop the gradient. Write "
                "`a = a + t` in place of `a += t`, make the array with np.zeros_like(t) or "
                "np.zeros(shape, like=t), or detach() the tensor."
            )
        np.copyto(out, np.asarray(result), casting, where is True or np.asarray(where))
        return out
    if out is not None and (where is not True or casting == "unsafe"):
        result = prim.cast(result, out.dtype)
    if where is not True:
        result = prim.where.apply(where, result, False if out is None else out)
    if out is not None:
        return indexing.overwrite(out, result)
    return result.copy(order) if order in ("C", "F") and result.ndim > 1 else result


def floating(x: TensorLike) -> Tensor:
    """Give `x` as a plain tensor, with integers and booleans as float64."""
    (x,), _ = gather((x,), "converting to floats")
    return x if x.dtype.kind in "fc" else prim.cast(x, np.float64)


def beside(x: Any, g: Tensor) -> Tensor:
    """Give a rule's operand, which may be a Python number or an integer, in the dtype of `g`."""
    return convert(x, g._device, g.dtype)


def unless_nan(g: Tensor, out: Tensor) -> Any:
    """Make `g` NaN where the value is, for a rule whose formula gives a number even there."""
    return g * prim.where.apply(out != out, beside(np.nan, g), 1)
