"""The base class for a backend over a library that follows the array API standard."""

from __future__ import annotations

import abc
import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pullback._registry.backend import Backend, Kernel
from pullback._standard import indexing
from pullback._standard.array import Array, convert_each
from pullback._standard.namespace import Namespace
from pullback._standard.place import Place, current_place


class ArrayAPIBackend(Backend):
    """A backend that composes every kernel from a library of the array API standard.

    A subclass gives `name`, `library`, `array_type` and `scatter_add`. Its devices are named
    `"<name>:0"` and so on.
    """

    rank = -1
    host_fallback: bool = False
    """Whether the `"cpu"` backend computes what is neither composed nor among the `extras`."""

    @property
    @abc.abstractmethod
    def library(self) -> Any:
        """The library's namespace of the standard, version 2024.12 or later."""

    @abc.abstractmethod
    def scatter_add(self, array: Any, positions: Any, values: Any) -> Any:
        """Give a copy of `array` with each value added at its position. Repeats add up.

        All three are the library's arrays, with one axis. The positions are int64, and in range.
        """

    def library_devices(self) -> Sequence[Any]:
        """List the library's own objects for the devices to use. By default it is one."""
        return [self.library.__array_namespace_info__().default_device()]

    def library_context(self) -> contextlib.AbstractContextManager[Any]:
        """Give a `with` block for every call of the library, such as one that allows 64 bits."""
        return contextlib.nullcontext()

    @property
    def extras(self) -> Mapping[str, Callable[..., Any]]:
        """The library's functions beyond the standard, under names such as `"special.erf"`."""
        return {}

    @property
    def linalg_error(self) -> type[Exception]:
        """What the library raises for a matrix that it cannot factor."""
        return np.linalg.LinAlgError

    @functools.cached_property
    def _places(self) -> dict[str, Place]:
        names = (f"{self.name}:{number}" for number in range(len(self.library_devices())))
        pairs = zip(names, self.library_devices(), strict=True)
        return {name: Place(self, name, device) for name, device in pairs}

    @functools.cached_property
    def namespace(self) -> Any:
        return Namespace(self)

    @property
    def special(self) -> Any:
        return self.namespace.special

    def devices(self) -> list[str]:
        return list(self._places)

    def claims(self, device: str) -> bool:
        return device.partition(":")[0] == self.name

    def describe(self) -> str:
        fallback = ", and the CPU for what it lacks" if self.host_fallback else ""
        version = getattr(self.library, "__array_api_version__", "of no stated version")
        return f"{self.name}: array API standard {version}{fallback}"

    def is_array(self, value: object) -> bool:
        if isinstance(value, Array):
            return value.place.backend is self
        return isinstance(value, self.array_type)

    def device_of(self, array: Any) -> str:
        return self._wrapped(array).place.name

    def from_host(self, array: np.ndarray[Any, Any], device: str) -> Any:
        return self._places[device].asarray(array)

    def to_host(self, array: Any) -> np.ndarray[Any, Any]:
        with self.library_context():  # `asarray`, since NumPy's own scalars have no DLPack
            return np.from_dlpack(self.library.asarray(self._wrapped(array).raw), device="cpu")

    def copy(self, array: Any) -> Array:
        if isinstance(array, Array):
            return array.copy()
        return self._wrapped(self.protect(array))

    def protect(self, array: Any) -> Any:
        raw = self._wrapped(array).raw
        with self.library_context():  # naming the dtype fixes one that the library holds loosely
            return self.library.asarray(raw, dtype=raw.dtype, copy=True)

    def add_at(self, array: Any, index: tuple[Any, ...], value: Any) -> Any:
        return indexing.add_at(array, index, value)

    def bind(self, kernel: Kernel, device: str) -> Kernel:
        place = self._places[device]

        def run(*arrays: Any, **settings: Any) -> Any:
            token = current_place.set(place)
            try:
                with self.library_context():
                    results = kernel(*arrays, **settings)
                # A copy costs nothing, and parts a view from the arrays that it was taken of.
                return convert_each(results, self.is_array, lambda x: self._wrapped(x).copy())
            finally:
                current_place.reset(token)

        return run

    def _adapt(self, kernel: Kernel, *, uses_namespace: bool) -> Kernel:
        convert = self._wrapped if uses_namespace else lambda x: self._wrapped(x).raw

        def run(*arrays: Any, **settings: Any) -> Any:
            return kernel(*convert_each(arrays, self.is_array, convert), **settings)

        return run

    def _wrapped(self, array: Array) -> Array:
        if isinstance(array, Array):
            return array
        for place in self._places.values():
            if place.holds(array):
                return Array(array, place)
        raise ValueError(f"backend {self.name!r} does not use the device {array.device}")
