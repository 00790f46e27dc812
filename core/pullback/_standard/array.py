"""The array that kernels see: one of the library's, with NumPy's dtype, methods and writes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pullback._base.annotations import DTypeLike

if TYPE_CHECKING:
    from pullback._standard.place import Place

_ARITHMETIC = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power",
    "floordiv": "floor_divide", "mod": "remainder", "matmul": "matmul", "and": "bitwise_and",
    "or": "bitwise_or", "xor": "bitwise_xor", "lshift": "left_shift", "rshift": "right_shift",
}  # fmt: skip
_OTHER_OPERATORS = {
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater",
    "ge": "greater_equal", "neg": "negative", "pos": "positive", "abs": "absolute",
    "invert": "invert", "getitem": "getitem", "setitem": "setitem",
}  # fmt: skip
_METHODS = (
    "all", "any", "argmax", "argmin", "argsort", "clip", "conj", "conjugate", "cumprod", "cumsum",
    "diagonal", "max", "mean", "min", "nonzero", "prod", "ravel", "round", "squeeze", "sum",
    "swapaxes", "take", "trace",
)  # fmt: skip


class Link(NamedTuple):
    """How a view follows its parent."""

    parent: Array
    read: Callable[[Array], Array]
    write: Callable[[Array], Array]
    """Gives the parent's new values for the view's."""


class Array:
    """A handle on an array of the library, which is never changed: a write makes a new one.

    The standard promises neither writes nor views, so this works whether a library has them or not.
    """

    __slots__ = ("__weakref__", "_link", "_raw", "_read_from", "dtype", "place", "shape")
    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operator to us
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, raw: Any, place: Place) -> None:
        self._raw, self.place = raw, place
        self.shape: tuple[int, ...] = tuple(raw.shape)
        self.dtype = place.numpy_dtype(raw.dtype)
        self._link: Link | None = None
        self._read_from: Any = None
        """The parent's array, as it was when this view last read it."""

    @property
    def raw(self) -> Any:
        """The library's array of the present values."""
        link = self._link
        if link is not None and link.parent.raw is not self._read_from:
            self._raw, self._read_from = link.read(link.parent).raw, link.parent.raw
        return self._raw

    def linked(self, read: Callable[[Array], Array], write: Callable[[Array], Array]) -> Array:
        """Make a view: `read(self)`, with writes passed on as `self.replace(write(new))`."""
        view = read(self).copy()
        view._link, view._read_from = Link(self, read, write), self.raw
        return view

    def replace(self, new: Array) -> None:
        """Write all the values."""
        if new.shape != self.shape:
            raise ValueError(f"cannot write values of shape {new.shape} into shape {self.shape}")
        new = new.astype(self.dtype, copy=False)
        if self._link is None:
            self._raw = new.raw
        else:
            self._link.parent.replace(self._link.write(new))

    def copy(self, order: str = "K") -> Array:
        new = object.__new__(Array)
        new._raw, new._link = self.raw, None
        new.place, new.shape, new.dtype = self.place, self.shape, self.dtype
        return new

    def astype(self, dtype: DTypeLike, order: str = "K", *, copy: bool = True) -> Array:
        dtype, source = np.dtype(dtype), self
        if dtype == self.dtype:
            return self.copy() if copy else self
        if self.dtype.kind == "c" and dtype.kind != "c":
            source = self != 0 if dtype.kind == "b" else self.real
        return self.place.cast(source, dtype)

    def view(self, dtype: DTypeLike) -> Array:
        if {self.dtype.kind, np.dtype(dtype).kind} - {*"iu"} or np.dtype(
            dtype
        ).itemsize != self.itemsize:
            raise TypeError("the array API standard cannot view memory as another kind of number")
        return self.astype(dtype)

    def reshape(self, *shape: Any) -> Any:
        return FUNCTIONS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        return FUNCTIONS["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    T = property(transpose)

    @property
    def real(self) -> Any:
        return FUNCTIONS["real"](self)

    @real.setter
    def real(self, values: Any) -> None:
        self.real[...] = values

    @property
    def imag(self) -> Any:
        return FUNCTIONS["imag"](self)

    @imag.setter
    def imag(self, values: Array) -> None:
        self.imag[...] = values

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def item(self) -> Any:
        return self.place.backend.to_host(self).item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __array__(self, *args: Any, **options: Any) -> Any:
        raise TypeError(f"an array on {self.place.name} is not NumPy's: use the functions of `xp`")

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        if copy is False:
            raise BufferError(f"{self.place.name} shares no memory: leave out copy=False")
        return self.place.backend.protect(self).__dlpack__(**options)

    def __repr__(self) -> str:
        return f"<{self.raw!r} on {self.place.name}>"

    if TYPE_CHECKING:  # the loops below add the operators and the other methods

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __setitem__(self, index: Any, values: Any) -> None: ...
        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...


def convert_each(
    tree: object, is_leaf: Callable[[Any], bool], convert: Callable[[Any], Any]
) -> Any:
    """Convert the arrays in nested lists and tuples. A named tuple becomes a plain one."""
    if isinstance(tree, list | tuple):
        items = [convert_each(item, is_leaf, convert) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    return convert(tree) if is_leaf(tree) else tree


FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""By NumPy's names. They are written with this class, so `namespace` fills them in."""


def _method(name: str) -> Callable[..., Any]:
    return lambda *args, **options: FUNCTIONS[name](*args, **options)


def _reflected(name: str) -> Callable[..., Any]:
    return lambda self, other: FUNCTIONS[name](other, self)


def _in_place(name: str) -> Callable[..., Any]:
    return lambda self, other: self.replace(FUNCTIONS[name](self, other)) or self


for _name in _METHODS:
    setattr(Array, _name, _method(_name))
for _operator, _name in (_ARITHMETIC | _OTHER_OPERATORS).items():
    setattr(Array, f"__{_operator}__", _method(_name))
for _operator, _name in _ARITHMETIC.items():
    setattr(Array, f"__r{_operator}__", _reflected(_name))
    setattr(Array, f"__i{_operator}__", _in_place(_name))
