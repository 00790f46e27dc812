"""Attaches the operators and methods of `Tensor`, which are functions of the layers above it."""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import pullback
from pullback._engine import backward, marking
from pullback._graph import export, markers
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, Weak, is_tracked
from pullback._ops import converting, indexing, viewing

ARITHMETIC = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power",
    "floordiv": "floor_divide", "mod": "remainder", "matmul": "matmul", "and": "bitwise_and",
    "or": "bitwise_or", "xor": "bitwise_xor", "lshift": "left_shift", "rshift": "right_shift",
}  # fmt: skip
UNARY = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}
ORDERINGS = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
FUNCTIONS = (
    "all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "clip", "conj",
    "conjugate", "cumprod", "cumsum", "diagonal", "dot", "max", "mean", "min", "nonzero", "prod",
    "put", "ravel", "repeat", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take",
    "trace", "var",
)  # fmt: skip
FOREIGN = {
    "asnumpy": ".numpy()",
    "clone": ".copy()",
    "cpu": '.to("cpu")',
    "cuda": '.to("cuda")',
    "data": ".detach() to read, and `with pb.no_grad(): t[...] = values` to write",
    "float": ".astype(np.float32)",
    "numel": ".size",
    "permute": ".transpose(...)",
    "unsqueeze": "pb.expand_dims(t, axis)",
    "view": ".reshape(...)",
    "zero_": "`t[...] = 0`, or reset a gradient with `t.grad = None`",
}
"""What users of other frameworks try first, and its spelling here."""


def _on_demand(module: str, name: str) -> Callable[..., Any]:
    """Stand for a function whose module is loaded on first use."""

    find = functools.cache(lambda: getattr(importlib.import_module(module), name))

    def method(*args: Any, **kwargs: Any) -> Any:
        return find()(*args, **kwargs)

    method.__name__, method.__doc__ = name, f"See `{module}.{name}`."
    return method


def _function(name: str) -> Callable[..., Any]:
    found = vars(pullback).get(name) or _on_demand("pullback", name)
    if hasattr(found, "op") and name not in ("power", "matmul"):  # these two choose among ops
        return found.op.apply  # type: ignore[no-any-return]
    return lambda *args, **kwargs: found(*args, **kwargs)


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, other: function(other, x)


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, other: indexing.update(x, function, other)


def _staying_weak(function: Callable[..., Any]) -> Callable[..., Any]:
    """Python numbers give a Python number."""

    def method(*operands: Any) -> Any:
        result = function(*operands)
        if all(type(x) is Weak or type(x) in PYTHON_SCALARS for x in operands):
            result.__class__ = Weak
        return result

    return method


def _equality(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(x: Tensor, other: Any) -> Any:
        numeric = isinstance(other, int | float | complex | list | tuple) or hasattr(other, "dtype")
        return function(x, other) if numeric else NotImplemented

    return method


def _gathered(args: tuple[Any, ...]) -> Any:
    return args[0] if len(args) == 1 else args


def _in_place_call(name: str) -> Callable[..., None]:
    def method(x: Tensor, *args: Any, **kwargs: Any) -> None:
        indexing.update(x, lambda x: getattr(pullback, name)(x, *args, **kwargs))

    return method


def _astype(x: Tensor, dtype: Any, order: str = "K", casting: Any = "unsafe", **kw: Any) -> Tensor:
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"cannot cast from {x.dtype} to {np.dtype(dtype)} by the rule {casting!r}")
    result = converting.astype(x, dtype, copy=kw.get("copy", True))
    return result if order == "K" else converting.copy(result, order)


class _Flat:
    """`x.flat`. A write reaches `x` even where `x.ravel()` would be a copy."""

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __len__(self) -> int:
        return self._x.size

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._x.ravel())

    def __getitem__(self, index: Any) -> Tensor:
        taken = self._x.ravel()[index]
        return taken.copy() if taken.shape else taken

    def __setitem__(self, index: Any, values: Any) -> None:
        self._x.put(np.arange(len(self))[index], values)


def _part(name: str) -> property:
    """`x.real` or `x.imag`, which can be assigned to."""
    part = _on_demand("pullback", name)

    def assign(x: Tensor, values: Any) -> None:
        if name == "imag" and x.dtype.kind != "c":
            raise TypeError(f"a tensor of {x.dtype} has no imaginary part to set")
        indexing.setitem(part(x), ..., values)

    return property(part, assign)


def _foreign(name: str, instead: str) -> property:
    """A `__getattr__` would do, but its mere presence slows every attribute of a tensor."""

    def refuse(x: Tensor, *value: Any) -> None:
        raise AttributeError(f"a tensor has no .{name}. Use {instead}.")

    return property(refuse, refuse)


def _restored(values: Any, device: str, request: str | None) -> Tensor:
    """Pickles name this function, so its place and arguments must stay."""
    x = converting.tensor(values, device=device)
    if request is not None:
        marking.mark(x, request)
    return x


def _reduce(x: Tensor) -> Any:
    """Pickle and deepcopy take the values, and whether it is a leaf variable. No graph."""
    variable = marking.variable_of(x)
    if is_tracked(x) and not (variable and variable.is_leaf):
        raise TypeError("a copy of this tensor would lose its graph. Use .copy() or .detach().")
    request = variable.request if variable and is_tracked(x) else None
    return _restored, (x.detach().numpy(), str(x.device), request)


def _dlpack(
    x: Tensor,
    *,
    stream: Any = None,
    max_version: Any = None,
    dl_device: Any = None,
    copy: Any = None,
) -> Any:
    from pullback._graph.dlpack import to_dlpack

    return to_dlpack(x, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)


def _array_namespace(x: Tensor, *, api_version: str | None = None) -> Any:
    from pullback._numpy.protocols import array_namespace

    return array_namespace(x, api_version=api_version)


METHODS: dict[str, Any] = {
    "T": property(viewing.transpose),
    "mT": property(lambda x: x.swapaxes(-1, -2)),
    "real": _part("real"),
    "imag": _part("imag"),
    "flat": property(_Flat, lambda x, values: _Flat(x).__setitem__(slice(None), values)),
    "grad": property(marking.get_grad, marking.set_grad),
    "requires_grad": property(is_tracked, marking.set_requires_grad),
    "requires_grad_": marking.requires_grad_,
    "attach_grad": marking.attach_grad,
    "retain_grad": marking.retain_grad,
    "register_hook": marking.register_hook,
    "backward": backward.backward_method,
    "detach": markers.detach,
    "to": converting.to,
    "to_device": lambda x, device, stream=None: converting.to(x, device),
    "astype": _astype,
    "copy": lambda x, order="C": converting.copy(x, order),
    "reshape": lambda x, *shape, **kw: viewing.reshape(x, _gathered(shape), **kw),
    "transpose": lambda x, *axes: viewing.transpose(x, _gathered(axes) if axes else None),
    "flatten": lambda x, order="C": x.ravel(order).copy(),
    "fill": lambda x, value: indexing.setitem(x, ..., value),
    "compress": lambda x, condition, *args, **kw: _function("compress")(condition, x, *args, **kw),
    "sort": _in_place_call("sort"),
    "partition": _in_place_call("partition"),
    "numpy": export.numpy,
    "native": export.native,
    "item": export.item,
    "tolist": export.tolist,
    "__array__": export.to_array,
    "__bool__": export.to_bool,
    "__complex__": export.to_complex,
    "__float__": export.to_float,
    "__index__": export.to_index,
    "__int__": export.to_int,
    "__repr__": export.to_repr,
    "__format__": export.to_format,
    "__reduce__": _reduce,
    "__copy__": converting.copy,
    "__getitem__": indexing.getitem,
    "__setitem__": indexing.setitem,
    "__iter__": indexing.iterate,
    "__contains__": lambda x, value: bool(operator.eq(x, value).any()),
    "__divmod__": lambda x, other: (x // other, x % other),
    "__rdivmod__": lambda x, other: (other // x, other % x),
    "__eq__": _equality(_function("equal")),
    "__ne__": _equality(_function("not_equal")),
    "__dlpack__": _dlpack,
    "__dlpack_device__": _on_demand("pullback._graph.dlpack", "dlpack_device"),
    "__array_ufunc__": _on_demand("pullback._numpy.protocols", "array_ufunc"),
    "__array_function__": _on_demand("pullback._numpy.protocols", "array_function"),
    "__array_namespace__": _array_namespace,
}


def attach() -> None:
    operators = {f"__{short}__": _function(name) for short, name in UNARY.items()}
    operators["__round__"] = lambda x, ndigits=0: x.round(ndigits)
    methods = {**METHODS, **{name: _on_demand("pullback", name) for name in FUNCTIONS}}
    methods |= {f"__{short}__": _function(name) for short, name in ORDERINGS.items()}
    methods |= {name: _foreign(name, instead) for name, instead in FOREIGN.items()}
    for short, name in ARITHMETIC.items():
        operators[f"__{short}__"] = function = _function(name)
        operators[f"__r{short}__"] = _reflected(function)
        methods[f"__i{short}__"] = _in_place(function)
        setattr(Weak, f"__i{short}__", _staying_weak(function))
    for name, function in operators.items():
        setattr(Weak, name, _staying_weak(function))
    for name, method in (operators | methods).items():
        setattr(Tensor, name, method)
