"""One device of a library. Every call of the library for a kernel goes through here."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback._base.annotations import DTypeLike, ShapeLike
from pullback._registry import devices
from pullback._standard.array import Array, convert_each
from pullback.errors import DeviceError, MissingKernelError

if TYPE_CHECKING:
    from pullback._standard.backend import ArrayAPIBackend

DTYPES = (
    "float64", "int64", "bool", "float32", "complex128", "complex64", "float16",
    "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8",
)  # fmt: skip
"""The commonest come first, since they are searched for every array."""

current_place: contextvars.ContextVar[Place] = contextvars.ContextVar("pullback place")
"""Where the running kernel makes new arrays."""


class MissingFunction(MissingKernelError, AttributeError):
    """It is an `AttributeError` too, since looking a function up in `xp` can raise it."""


class MissingDtype(MissingKernelError):
    """The library has no such dtype."""


class NarrowedDtype(DeviceError):
    """The library gave another dtype than the one asked for."""


class Place:
    def __init__(self, backend: ArrayAPIBackend, name: str, device: Any) -> None:
        self.backend, self.name, self.device = backend, name, device
        self.library = library = backend.library
        self._dtypes = {np.dtype(n): getattr(library, n) for n in DTYPES if hasattr(library, n)}
        # The library's arrays are never changed, so the same constant serves many times.
        self._number = functools.lru_cache(256, typed=True)(self._new_number)
        self._own_function = functools.cache(self._find)

    @functools.cached_property
    def _reported_device(self) -> Any:
        """What its arrays give as `device`. `self.device` may be None, for the default one."""
        return getattr(self._create("asarray", np.float64, 0.0).raw, "device", None)

    def holds(self, raw: Any) -> bool:
        return bool(getattr(raw, "device", None) == self._reported_device)

    def own_dtype(self, dtype: DTypeLike) -> Any:
        try:
            return self._dtypes[np.dtype(dtype)]
        except KeyError:
            raise MissingDtype(
                f"backend {self.backend.name!r} has no kernel for {np.dtype(dtype)}, which its "
                "library lacks. Convert the values with .astype first."
            ) from None

    def numpy_dtype(self, own: Any) -> np.dtype[Any]:
        for dtype, candidate in self._dtypes.items():  # the standard's dtypes need not hash
            if candidate == own:
                return dtype
        raise TypeError(f"pullback takes NumPy's dtypes, and {own} is none of them")

    def _find(self, name: str) -> Any:
        return functools.reduce(lambda x, n: getattr(x, n, None), name.split("."), self.library)

    def function(self, name: str) -> Callable[..., Any]:
        """Give the standard's function of that name, for the arrays that kernels see."""
        if (own := self._own_function(name)) is None:  # linalg and fft are optional
            return self.outside(name)
        return functools.partial(self.run, own)

    def call(self, name: str, *args: Any, **options: Any) -> Any:
        return self.function(name)(*args, **options)

    def run(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        """Call a function that takes and gives the library's own arrays."""
        with self.backend.library_context():
            found = function(*[x.raw if type(x) is Array else x for x in args], **options)
        if isinstance(found, tuple | list):
            return tuple(Array(raw, self) for raw in found)
        return Array(found, self)

    def outside(self, name: str, *, use_extras: bool = True) -> Callable[..., Any]:
        """Find a function that the standard does not give: among the extras, or on the host."""
        backend = self.backend
        if use_extras and name in backend.extras:
            return functools.partial(self.run, backend.extras[name])
        if not backend.host_fallback:
            remedy = "Add it to the backend's `extras`, set" if use_extras else "Set the backend's"
            raise MissingFunction(
                f"backend {backend.name!r} has no kernel for {name}"
                f"{'' if use_extras else ' of complex values'}. {remedy} `host_fallback`, "
                'or move the tensors with .to("cpu").'
            )
        host = devices.resolve("cpu").backend
        start = host if name.startswith("special.") else host.namespace
        function: Any = functools.reduce(getattr, name.split("."), start)

        def on_host(*args: Any, **options: Any) -> Any:
            args, values = convert_each((args, [*options.values()]), _is_wrapped, backend.to_host)
            found = function(*args, **dict(zip(options, values, strict=True)))
            return convert_each(found, host.is_array, self.asarray)

        return on_host

    def asarray(self, values: Any, dtype: Any = None) -> Any:
        if isinstance(values, Array):
            if values.place is not self:
                raise DeviceError(f"got arrays on two devices, {self.name} and {values.place.name}")
            return values if dtype is None else values.astype(dtype, copy=False)
        if type(values) in (bool, int) or (type(values) is float and values):  # -0.0 equals 0.0
            return Array(self._number(values, dtype), self)
        if self.backend.is_array(values):
            return self.asarray(self.backend.copy(values), dtype)
        host = np.array(values, dtype, order="C")  # a copy, which the library may keep
        return self._create("asarray", host.dtype, host if host.ndim else host.item())

    def _new_number(self, value: float, dtype: DTypeLike | None) -> Any:
        return self.asarray(np.array(value, dtype)).raw

    def _create(self, name: str, dtype: DTypeLike, *args: Any) -> Array:
        where = {} if self.device is None else {"device": self.device}
        return self._as_asked(self.call(name, *args, dtype=self.own_dtype(dtype), **where), dtype)

    def cast(self, x: Array, dtype: DTypeLike) -> Array:
        return self._as_asked(self.call("astype", x, self.own_dtype(dtype)), dtype)

    def _as_asked(self, x: Array, dtype: DTypeLike) -> Array:
        if x.dtype != np.dtype(dtype):
            raise NarrowedDtype(
                f"the library of backend {self.backend.name!r} gave {x.dtype} when asked for "
                f"{np.dtype(dtype)}. Turn on its 64-bit types, for the whole program or in the "
                "backend's `library_context`."
            )
        return x

    def full(self, shape: ShapeLike, fill_value: Any, dtype: DTypeLike | None = None) -> Any:
        filled = self.asarray(fill_value, dtype)
        return self.call("broadcast_to", filled, np.broadcast_shapes(shape))

    def zeros(self, shape: ShapeLike, dtype: DTypeLike = float) -> Any:
        return self.full(shape, 0, np.dtype(dtype))

    def ones(self, shape: tuple[int, ...], dtype: DTypeLike = float) -> Any:
        return self.full(shape, 1, np.dtype(dtype))

    empty = zeros

    def arange(
        self, start: int, stop: int | None = None, step: int = 1, dtype: DTypeLike = int
    ) -> Array:
        span = range(start) if stop is None else range(start, stop, step)
        ends = (len(span),) if span == range(len(span)) else (span.start, span.stop, span.step)
        return self._create("arange", np.int64, *ends).astype(dtype, copy=False)

    def eye(self, n: int, m: int | None = None, k: int = 0, dtype: DTypeLike = float) -> Any:
        return (self.arange(n)[:, None] + k == self.arange(n if m is None else m)).astype(dtype)

    def indices(self, dimensions: tuple[int, ...]) -> Any:
        along = [
            self.arange(n)[:, *[None] * (len(dimensions) - 1 - i)] for i, n in enumerate(dimensions)
        ]
        return self.call("stack", [self.call("broadcast_to", x, dimensions).raw for x in along])


CREATION = ("arange", "asarray", "empty", "eye", "full", "indices", "ones", "zeros")


def place_of(*things: Any) -> Place:
    """Give the place of the first array among `things`, or else the running kernel's."""
    for thing in things:
        if type(thing) is Array:
            return thing.place
    return current_place.get()


def _is_wrapped(thing: object) -> bool:
    return isinstance(thing, Array)
