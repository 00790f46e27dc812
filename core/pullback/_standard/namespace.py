"""What kernels get as `xp`: the composed functions, under NumPy's names."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback._standard import (
    elementwise,
    fft,
    indexing,
    linalg,
    ordering,
    products,
    reductions,
    shapes,
)
from pullback._standard.array import FUNCTIONS, Array, convert_each
from pullback._standard.place import CREATION, DTYPES, Place, current_place, place_of

if TYPE_CHECKING:
    from pullback._standard.backend import ArrayAPIBackend


def _creation(name: str) -> Callable[..., Any]:
    return lambda *args, **options: getattr(place_of(*args), name)(*args, **options)


FUNCTIONS.update(
    {
        **{name: _creation(name) for name in CREATION},
        **elementwise.UFUNCS,
        **{
            name: getattr(module, name)
            for module in (elementwise, shapes, indexing, reductions, ordering, products)
            for name in module.__all__
        },
        **{f"linalg.{name}": getattr(linalg, name) for name in linalg.__all__},
        **{f"fft.{name}": getattr(fft, name) for name in fft.__all__},
        "lib.stride_tricks.sliding_window_view": products.sliding_window_view,
    }
)
_MODULES = ("fft", "lib", "lib.stride_tricks", "linalg", "special")
_WITHOUT_VALUES = (
    *DTYPES, "bool_", "broadcast_shapes", "dtype", "e", "errstate", "finfo", "iinfo", "inf", "intp",
    "linalg.LinAlgError", "nan", "newaxis", "pi", "promote_types", "result_type",
)  # fmt: skip


class Namespace:
    def __init__(self, backend: ArrayAPIBackend, prefix: str = "") -> None:
        self._backend, self._prefix = backend, prefix

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        name = self._prefix + attribute
        if name in _WITHOUT_VALUES:
            return functools.reduce(getattr, name.split("."), np)
        if name not in FUNCTIONS and name not in _MODULES:
            self._place().outside(name)  # it raises now if there is none
            return functools.partial(self._call, functools.partial(_outside, name))
        found = vars(self)[attribute] = (
            Namespace(self._backend, f"{name}.")
            if name in _MODULES
            else functools.partial(self._call, FUNCTIONS[name])
        )
        return found

    def _place(self) -> Place:
        place = current_place.get(None)
        if place is None or place.backend is not self._backend:
            return next(iter(self._backend._places.values()))
        return place

    def _call(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        backend = self._backend
        token = current_place.set(self._place())
        try:
            args = convert_each(args, lambda x: isinstance(x, backend.array_type), backend.copy)
            return function(*args, **options)
        finally:
            current_place.reset(token)


def _outside(name: str, /, *args: Any, **options: Any) -> Any:
    place = place_of(*args)
    if not name.startswith("special."):
        return place.outside(name)(*args, **options)
    # The library's special functions get real arrays of one floating dtype.
    dtype = np.result_type(*(x.dtype if isinstance(x, Array) else x for x in args), 1.0)
    function = place.outside(name, use_extras=dtype.kind != "c")
    if dtype.kind == "c" or name not in place.backend.extras:
        return function(*args, **options)
    return function(*(place.asarray(x, dtype) for x in args), **options)
