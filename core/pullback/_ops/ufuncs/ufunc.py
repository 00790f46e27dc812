"""An elementwise function with the arguments and methods of a NumPy ufunc, and `out=` for all."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypedDict, TypeVar, Unpack

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import DTypeLike, Out
from pullback._base.lazy import LazyMethod
from pullback._base.mode import get_mode
from pullback._graph.op import Op
from pullback._graph.operands import Operand, convert, gather
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, TensorLike, is_tracked
from pullback._ops import indexing, layout
from pullback._ops.converting import asarray
from pullback._speedups import twin
from pullback.errors import TrackingError

if TYPE_CHECKING:
    from pullback._ops.ufuncs import methods

Result = TypeVar("Result")


class Options(TypedDict, total=False):
    """The keywords of a ufunc, apart from `out`."""

    where: TensorLike
    dtype: Any
    signature: Any
    casting: str
    order: str
    subok: bool


class Ufunc(Generic[Result]):
    """An elementwise function that takes `out=`, `where=` and `dtype=`, as NumPy's do.

    Args:
        op: The op that it applies, if there is one.
        compute: The function of the inputs alone, where that is more than applying `op`.
        nout: The number of results.
        module: The module whose function of the same name it follows.
    """

    __name__: str

    if TYPE_CHECKING:
        accumulate = methods.accumulate
        at = methods.at
        outer = methods.outer
        reduce = methods.reduce
        reduceat = methods.reduceat
    else:
        accumulate, at, outer, reduce, reduceat = (
            LazyMethod("pullback._ops.ufuncs.methods", name)
            for name in ("accumulate", "at", "outer", "reduce", "reduceat")
        )

    def __init__(
        self,
        op: Op | None,
        compute: Callable[..., Result] | None = None,
        *,
        nout: int = 1,
        module: str = "numpy",
    ) -> None:
        if op is not None:
            self.op = op
            self.__name__, self._inputs = op.name, op.inputs
        else:
            assert compute is not None
            self.__name__, code = compute.__name__.lstrip("_"), compute.__code__
            self._inputs = code.co_varnames[: code.co_argcount]
        self.compute: Callable[..., Result] = compute or self.op.apply
        self.nin, self.nout = len(self._inputs), nout
        self.__doc__ = f"`{module}.{self.__name__}` for tensors, element by element."
        self.__module__ = "pullback" if module == "numpy" else "pullback.special"

    @twin
    def __call__(self, *args: Any, **options: Any) -> Result:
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
        if unknown := options.keys() - {"out", *Options.__optional_keys__}:
            raise TypeError(f"{self.__name__}() got an unexpected argument {unknown.pop()!r}")
        return self._with_options(inputs, **options)  # type: ignore[no-any-return]

    def _with_options(
        self,
        inputs: Sequence[Any],
        out: Out | None = None,
        *,
        where: TensorLike = True,
        dtype: DTypeLike | None = None,
        signature: Any = None,
        casting: str = "same_kind",
        order: str = "K",
        subok: bool = True,
    ) -> Any:
        targets = out if isinstance(out, tuple) else (out,) * (self.nout if out is None else 1)
        if len(targets) != self.nout:
            raise ValueError(f"{self.__name__}: out must be a tuple of {self.nout} array(s)")
        if dtype is not None or signature is not None or casting not in ("same_kind", "unsafe"):
            inputs = self._cast(inputs, dtype, signature, casting)
        order = layout.common_order((asarray(x) for x in inputs if np.ndim(x)), order)
        if where is True:
            results: Any = self.compute(*inputs)
        else:
            with np.errstate(all="ignore"):  # `where=` is how users step round a division by zero
                results = self.compute(*inputs)
        delivered = tuple(
            deliver(result, target, casting, where=where, order=order, broadcasts=True)
            for result, target in zip(results if self.nout > 1 else [results], targets, strict=True)
        )
        return delivered if self.nout > 1 else delivered[0]

    def _cast(self, inputs: Sequence[Any], dtype: Any, signature: Any, casting: Any) -> list[Any]:
        """Cast the inputs to the dtypes of the loop that NumPy would choose."""
        operands, device = gather(inputs, self.__name__)
        numpys = getattr(np, self.__name__, None)
        if isinstance(numpys, np.ufunc):
            given = [_loop_type(x) for x in operands]
            signature = signature or (None,) * self.nin + (dtype,) * self.nout
            loop = numpys.resolve_dtypes(
                (*given, *(None,) * self.nout), signature=signature, casting=casting
            )
        else:
            loop = (dtype,) * self.nin
        return [convert(x, device, own) for x, own in zip(operands, loop, strict=False)]

    @property
    def __signature__(self) -> inspect.Signature:
        inputs = [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY, annotation="TensorLike")
            for name in self._inputs
        ]
        _, *options = inspect.signature(self._with_options).parameters.values()
        result = "Tensor" if self.nout == 1 else "tuple[Tensor, Tensor]"
        return inspect.Signature([*inputs, *options], return_annotation=result)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """With this, `help` takes it for a function and shows its signature. It does not bind."""
        return self

    def __repr__(self) -> str:
        return f"<pullback ufunc {self.__name__!r}>"

    def __reduce__(self) -> str:
        return self.__name__


class Unary(Ufunc[Tensor]):
    """A ufunc that type checkers know to take one input."""

    if TYPE_CHECKING:

        def __call__(
            self, x: TensorLike, /, out: Any = None, **options: Unpack[Options]
        ) -> Tensor: ...


class Binary(Ufunc[Tensor]):
    """A ufunc that type checkers know to take two inputs."""

    if TYPE_CHECKING:

        def __call__(
            self, a: TensorLike, b: TensorLike, /, out: Any = None, **options: Unpack[Options]
        ) -> Tensor: ...


def _loop_type(operand: Any) -> Any:
    if type(operand) is bool:
        return np.dtype(bool)
    return type(operand) if type(operand) in PYTHON_SCALARS else operand.dtype


def unary(
    name: str,
    rule: Callable[..., Any] | None = None,
    *,
    holomorphic: bool = True,
    scalar: str | None = None,
) -> Unary:
    """Declare the namespace's function of that name. With no rule, its gradient is zero."""
    declared = prim.elementwise(name, "x", holomorphic=holomorphic, scalar=scalar)
    return Unary(declared.backward(x=rule))


def binary(
    name: str,
    a: Callable[..., Any] | None = None,
    b: Callable[..., Any] | None = None,
    *,
    scalar: str | None = None,
) -> Binary:
    """Declare the namespace's function of that name. An input with no rule has gradient zero."""
    return Binary(prim.elementwise(name, "a", "b", scalar=scalar).backward(a=a, b=b))


def deliver(
    result: Tensor,
    out: Any,
    casting: Any = "same_kind",
    *,
    where: TensorLike | Literal[True] = True,
    order: str = "K",
    broadcasts: bool = False,
) -> Tensor:
    """Give a result as NumPy would: written to `out` if there is one, and only `where` asked.

    Only a ufunc `broadcasts` its result to the shape of `out`.
    """
    if where is not True:
        where = convert(where, result.device)
        if where.dtype.kind != "b":
            raise TypeError(f"where= takes booleans, not {where.dtype}")
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if out is None:
        if where is not True:
            result = prim.where.apply(where, result, False)
        return layout.like(result, result, order) if order in ("C", "F") else result
    _check_output(result, out, casting, broadcasts)
    if isinstance(out, np.ndarray):
        np.copyto(out, np.asarray(result), casting, where is True or np.asarray(where))
        return out  # type: ignore[return-value]
    result = prim.cast(result, out.dtype)
    return indexing.overwrite(
        out, result if where is True else prim.where.apply(where, result, out)
    )


def _check_output(result: Tensor, out: Any, casting: Any, broadcasts: bool) -> None:
    if not isinstance(out, Tensor | np.ndarray):
        raise TypeError(f"out must be a tensor or a NumPy array, not {type(out).__name__}")
    if out.shape != (np.broadcast_shapes(result.shape, out.shape) if broadcasts else result.shape):
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}")
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(
            f"cannot cast a result of {result.dtype} to the output's {out.dtype} by the rule "
            f"{casting!r}"
        )
    mode = get_mode()
    if not (is_tracked(result) and mode.recording):
        return
    if isinstance(out, np.ndarray):
        if mode.watch is None:
            raise TrackingError(
                "a NumPy array cannot hold a tracked result: it would drop the gradient. Write "
                "`a = a + t` in place of `a += t`, make the array with np.zeros_like(t) or "
                "np.zeros(shape, like=t), or detach() the tensor."
            )
    elif out.dtype.kind not in "fc":
        raise TrackingError(
            f"an output of {out.dtype} would drop the result's gradient. Make it floating, or "
            "detach() the inputs."
        )


def beside(x: Operand, g: Tensor) -> Tensor:
    """Give a rule's operand, which may be a Python number or an integer, in the dtype of `g`."""
    return convert(x, g._device, g.dtype)


def unless_nan(g: Tensor, out: Tensor) -> Tensor:
    """Make `g` NaN where the value is, for a rule whose formula gives a number even there."""
    return g * prim.where.apply(out != out, beside(np.nan, g), 1)
