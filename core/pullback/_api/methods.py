"""Attaches the methods of `Tensor`, which are functions of the layers above it.

Type checkers see them in `_graph/tensor_types.pyi`, and tests/typing keeps the two alike.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from pullback._api import adopted
from pullback._api import hints as _hints
from pullback._api import namespace as _namespace
from pullback._api import operators as _operators
from pullback._base.annotations import Out
from pullback._base.lazy import LazyMethod
from pullback._base.mode import get_mode
from pullback._graph import export, markers
from pullback._graph.guard import is_live
from pullback._graph.operands import Operand
from pullback._graph.tensor import Tensor, is_scalar, is_tracked
from pullback._imperative import backward, marking
from pullback._methods import _restored
from pullback._ops import converting, indexing, layout, viewing
from pullback._ops.ufuncs import arithmetic

FUNCTIONS = (
    "all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "clip", "cumprod",
    "cumsum", "diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "put", "ravel", "repeat",
    "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace", "var",
)  # fmt: skip
"""The functions of `pullback` that serve as methods just as they are."""


def astype(
    x: Tensor,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Tensor:
    """Convert to a dtype. Integers and booleans have no gradient."""
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"cannot cast from {x.dtype} to {np.dtype(dtype)} by the rule {casting!r}")
    result = converting.astype(x, dtype, copy=copy)
    if order == "K" or layout.is_dense(result, layout.order_of(x, order)):
        return result
    return layout.like(converting.copy(result), x, order)


def to_device(x: Tensor, device: str, stream: None = None) -> Tensor:
    """The array API standard's name for `to`."""
    return converting.to(x, device)


def copy(x: Tensor, order: str = "C") -> Tensor:
    """Copy the values. Gradients flow back to the original."""
    return converting.copy(x, order)


def reshape(x: Tensor, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
    """Give the elements a new shape. The result is a view wherever NumPy's would be."""
    return viewing.reshape(x, shape[0] if len(shape) == 1 else shape, order, copy=copy)


def transpose(x: Tensor, *axes: Any) -> Tensor:
    """Permute the axes, by default into reverse order. The result is a view."""
    return viewing.transpose(x, axes[0] if len(axes) == 1 else axes or None)


def flatten(x: Tensor, order: str = "C") -> Tensor:
    """Copy the elements into a vector."""
    if isinstance(order, int):
        raise TypeError("flatten takes no axis. To keep the first, use t.reshape(len(t), -1).")
    return x.ravel(order).copy()


def conjugate(x: Tensor) -> Tensor:
    """The complex conjugate. A real tensor gives itself, as a real array does."""
    return arithmetic.conjugate(x) if x.dtype.kind == "c" else x


def compress(x: Tensor, condition: Any, axis: int | None = None, out: Out | None = None) -> Tensor:
    """Take the slices along an axis for which a vector of conditions holds."""
    return _namespace.load("compress")(condition, x, axis, out)  # type: ignore[no-any-return]


def fill(x: Tensor, value: Any) -> None:
    """Write one value everywhere."""
    indexing.setitem(x, ..., value)


def sort(
    x: Tensor,
    axis: int = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> None:
    """Sort in place. Equal elements keep their order."""
    indexing.update(
        x, lambda x: _namespace.load("sort")(x, axis, kind, order, descending=descending)
    )


def partition(
    x: Tensor,
    kth: Any,
    axis: int = -1,
    kind: str = "introselect",
    order: Any = None,
    descending: bool = False,
) -> None:
    """Put the kth element in its sorted place, in place."""
    indexing.update(
        x, lambda x: _namespace.load("partition")(x, kth, axis, kind, order, descending)
    )


class Flat:
    """`x.flat`. A write reaches `x` even where `x.ravel()` would be a copy."""

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __len__(self) -> int:
        return self._x.size

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._x.ravel())

    def __getitem__(self, index: Any) -> Tensor:
        if layout.is_dense(self._x) or (positions := self._few(index)) is None:
            taken = self._x.ravel()[index]
            return taken.copy() if taken.shape else taken
        return self._x[np.unravel_index(positions, self._x.shape)]

    def __setitem__(self, index: Any, values: Any) -> None:
        positions = self._few(index)
        self._x.put(np.arange(len(self))[index] if positions is None else positions, values)

    def _few(self, index: Any) -> Any:
        """Give the positions of an integer or a slice, at no cost for the other elements."""
        if isinstance(index, bool) or not isinstance(index, int | np.integer | slice):
            return None
        return np.asarray(range(len(self))[index], np.intp)[()]


def _part(part: Callable[[Tensor], Tensor]) -> property:
    """`x.real` or `x.imag`, which can be assigned to."""

    def assign(x: Tensor, values: Operand) -> None:
        if part is arithmetic.imag and x.dtype.kind != "c":
            raise TypeError(f"a tensor of {x.dtype} has no imaginary part to set")
        indexing.setitem(part(x), ..., values)

    return property(part, assign)


def _numerator(x: Tensor) -> int:
    """An integer scalar as a Python integer, which `fractions` asks for."""
    if not is_scalar(x) or x.dtype.kind not in "biu":
        raise AttributeError("only an integer scalar has a numerator and a denominator")
    return int(x)


def _denominator(x: Tensor) -> int:
    """1, for an integer scalar."""
    return _numerator(x).denominator


def _pandas_priority(x: Tensor) -> int:
    """pandas can hold no gradient or batch. It leaves an operator to a priority above 4000."""
    return 5000 if is_live(x, get_mode().recording) else 0


def _shallow_copy(x: Tensor) -> Tensor:
    return converting.astype(x, x.dtype)  # unlike `.copy()`, it leaves a scalar a scalar


def _reduce(x: Tensor) -> Any:
    """Pickle and deepcopy take the values, and whether it is a leaf variable. No graph."""
    variable = marking.variable_of(x)
    if is_tracked(x) and not (variable and variable.is_leaf):
        raise TypeError("a copy of this tensor would lose its graph. Use .copy() or .detach().")
    request = variable.request if variable and is_tracked(x) else None
    values = x.detach().numpy()
    return _restored, (values[()] if is_scalar(x) else values, str(x.device), request)


_HIDDEN = {*_hints.METHODS, *adopted.LENT}
METHODS: dict[str, Any] = {
    "T": property(viewing.transpose, doc="A view with the axes in reverse order."),
    "mT": property(lambda x: x.swapaxes(-1, -2), doc="A view with the last two axes exchanged."),
    "real": _part(arithmetic.real),
    "imag": _part(arithmetic.imag),
    "flat": property(Flat, lambda x, values: Flat(x).__setitem__(slice(None), values)),
    "numerator": property(_numerator),
    "denominator": property(_denominator),
    "grad": property(
        marking.get_grad, marking.set_grad, doc="What `backward` found. Assign None to reset it."
    ),
    "requires_grad": property(
        marking.requires_grad,
        marking.set_requires_grad,
        doc="Whether a gradient can flow through it.",
    ),
    "requires_grad_": marking.requires_grad_,
    "attach_grad": marking.attach_grad,
    "retain_grad": marking.retain_grad,
    "register_hook": marking.register_hook,
    "backward": backward.backward_method,
    "detach": markers.detach,
    "to": converting.to,
    "to_device": to_device,
    "astype": astype,
    "copy": copy,
    "reshape": reshape,
    "transpose": transpose,
    "flatten": flatten,
    "conj": conjugate,
    "conjugate": conjugate,
    "compress": compress,
    "fill": fill,
    "sort": sort,
    "partition": partition,
    "numpy": export.numpy,
    "native": export.native,
    "item": adopted.item,
    "tolist": adopted.tolist,
    "__array__": export.to_array,
    "__bool__": export.to_bool,
    "__complex__": export.to_complex,
    "__float__": export.to_float,
    "__index__": export.to_index,
    "__int__": export.to_int,
    "__trunc__": export.to_int,
    "__floor__": export.to_floor,
    "__ceil__": export.to_ceil,
    "__hash__": export.to_hash,
    "__repr__": export.to_repr,
    "__format__": export.to_format,
    "__reduce__": _reduce,
    "__copy__": _shallow_copy,
    "__deepcopy__": adopted.deep_copier,
    "_advise": LazyMethod("pullback._adopt.advice", "advise"),
    "__dir__": lambda x: [name for name in object.__dir__(x) if name not in _HIDDEN],
    "__getitem__": indexing.getitem,
    "__setitem__": indexing.setitem,
    "__iter__": indexing.iterate,
    "__contains__": lambda x, value: bool((x == value).any()),
    "__dlpack__": LazyMethod("pullback._graph.dlpack", "to_dlpack"),
    "__dlpack_device__": LazyMethod("pullback._graph.dlpack", "dlpack_device"),
    "__array_ufunc__": LazyMethod("pullback._numpy.protocols", "array_ufunc"),
    "__array_function__": LazyMethod("pullback._numpy.protocols", "array_function"),
    "__pandas_priority__": property(_pandas_priority),
    "_operate": LazyMethod("pullback._adopt.operands", "operate"),
    "__array_namespace__": LazyMethod("pullback._numpy.protocols", "array_namespace"),
}


def attach(loaded: Mapping[str, Any]) -> None:
    """`loaded` has the functions of `pullback` that are imported at once."""
    _operators.attach()
    functions = {
        name: LazyMethod(_namespace.LAZY[name], name) if name in _namespace.LAZY else loaded[name]
        for name in FUNCTIONS
    }
    hints = {name: _hints.NoMethod(name) for name in _hints.METHODS}
    lent = {name: adopted.Lent(name) for name in adopted.LENT}
    for name, method in (METHODS | functions | hints | lent).items():
        setattr(Tensor, name, method)
        if isinstance(method, LazyMethod):
            method.__set_name__(Tensor, name)
    backward.backward_method.__qualname__ = "Tensor.backward"  # which a bad call's error names
