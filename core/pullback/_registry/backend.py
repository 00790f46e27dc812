"""What a backend gives the core, and the devices that it names."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from pullback._base.annotations import Array as Array
from pullback._base.annotations import HostArray, Namespace

if TYPE_CHECKING:
    import typing_extensions

    # A subclass may annotate its methods with its own classes of array and of namespace.
    Own = typing_extensions.TypeVar("Own", bound=Array, default=Any)
    OwnNamespace = typing_extensions.TypeVar("OwnNamespace", bound=Namespace, default=Any)
else:
    Own, OwnNamespace = TypeVar("Own"), TypeVar("OwnNamespace")
Kernel: TypeAlias = Callable[..., Any]
SweepStep: TypeAlias = tuple[Any, tuple[int, ...]]


class Backend(abc.ABC, Generic[Own, OwnNamespace]):
    """An array library and its devices.

    This class suits a library that mirrors NumPy, as CuPy does. `name` and the abstract members
    are then all that it needs. For a library of the array API standard, see `ArrayAPIBackend`.
    """

    name: str
    """What hooks and `@op.kernel` know it by."""
    rank: int = 0
    """`"auto"` picks the usable backend of the highest rank. NumPy has 0 and CuPy 10."""
    on_host: bool = False
    """Whether Python can read a value without waiting for a device."""
    sweeps_from: float = math.inf
    """From this many elements, eager derivatives run their elementwise ops by `sweep`."""

    @property
    @abc.abstractmethod
    def namespace(self) -> OwnNamespace:
        """The module of array functions, under NumPy's names."""

    @property
    @abc.abstractmethod
    def array_type(self) -> type | tuple[type, ...]:
        """The class of this backend's arrays."""

    @abc.abstractmethod
    def devices(self) -> Sequence[str]:
        """Name the usable devices, or raise an error that says why there are none."""

    @abc.abstractmethod
    def from_host(self, array: HostArray, device: str) -> Own:
        """Copy a NumPy array to `device`. The result shares no memory with it."""

    @abc.abstractmethod
    def to_host(self, array: Own) -> HostArray:
        """Give the values as a NumPy array, which may share memory."""

    @property
    def special(self) -> Any:
        """The module of special functions, under SciPy's names, or None."""
        return None

    @property
    def dlpack_device_types(self) -> tuple[int, ...]:
        """The DLPack device types that `namespace.from_dlpack` takes, the backend's own first."""
        # The CPU, and memory pinned for CUDA. Another backend on the host must not take them over.
        return (1, 3) if self.on_host and self.claims("cpu") else ()

    def claims(self, device: str) -> bool:
        """Whether the name is of this backend's kind, be that device there or not.

        Override it to answer without importing the array library.
        """
        return any(device.partition(":")[0] == own.partition(":")[0] for own in self.devices())

    def is_array(self, value: object) -> bool:
        """Whether `value` is one of this backend's arrays."""
        return isinstance(value, self.array_type)

    def device_of(self, array: Own) -> str:
        """Name the device that holds `array`."""
        return self.devices()[0]

    def describe(self) -> str:
        """One line for `pullback info`."""
        return f"{self.name} {getattr(self.namespace, '__version__', '')}".strip()

    def bind(self, kernel: Kernel, device: str) -> Kernel:
        """Make `kernel` run on `device`. It is called once for each op and device."""
        return kernel

    def known_values(self, array: Own) -> HostArray | None:
        """Give the values of a small array of integers or booleans, if that takes no wait.

        A loop then works out on the host the indices and the flags that follow from its counter.
        """
        return None

    def synchronize(self) -> None:
        """Wait until the kernels that were started on the current device have finished."""

    def copy(self, array: Own) -> Own:
        """Give a writable array of the same values that shares no memory."""
        return self.namespace.array(array, copy=True)  # type: ignore[return-value]

    def move(self, array: Own, device: str) -> Own:
        """Copy `array` to another of this backend's devices."""
        return self.from_host(self.to_host(array), device)

    def snapshot(self, array: Own) -> Own:
        """Give the present values of a user's array, safe from the user's later writes."""
        return self.copy(array)

    def protect(self, array: Own) -> Own:
        """Give `array` in a form through which it cannot be changed: read-only, or a copy."""
        return self.copy(array)

    def owns(self, array: Own) -> bool:
        """Whether `array` is writable, and all that shares its memory holds a reference to it.

        Under `jit` it may be a stand-in for an array, which nobody owns.
        """
        return False

    def take(self, array: Own, index: tuple[Any, ...]) -> Own:
        """`array[index]`. An index out of range is an `IndexError`."""
        return array[index]

    def assign(self, array: Own, index: tuple[Any, ...], value: Own) -> Own:
        """`array[index] = value`, in place if it likes. The last of repeated indices wins."""
        array[index] = value
        return array

    def add_at(self, array: Own, index: tuple[Any, ...], value: Own) -> Own:
        """`array[index] += value`, in place if it likes. Repeated indices add up."""
        if any(hasattr(item, "shape") for item in index):
            self.namespace.add.at(array, index, value)
            return array
        return self.assign(array, index, array[index] + value)  # type: ignore[arg-type]

    def sweep(
        self, steps: tuple[SweepStep, ...], inputs: Sequence[Any], outputs: tuple[int, ...]
    ) -> Sequence[Own]:
        """Run several elementwise steps, best in one pass over memory. See `sweeps_from`.

        Values are numbered: the inputs, which are arrays and numbers, and then each step's result.
        A step is a function and the numbers of its operands. The function is the name of one of
        NumPy's ufuncs, "where", or a dtype to cast to. Each of the `outputs` has the shape that
        the inputs broadcast to.
        """
        values, xp = list(inputs), self.namespace
        for function, numbers in steps:
            operands = [values[n] for n in numbers]
            if isinstance(function, str):
                values.append(getattr(xp, function)(*operands))
            else:
                values.append(xp.asarray(*operands).astype(function))
        return [values[n] for n in outputs]

    # `ArrayAPIBackend` has two kinds of array: the library's own, and those of its `namespace`.

    def _wrapped(self, array: Own) -> Own:
        """Give either kind as the namespace's, which has a NumPy dtype."""
        return array

    def _adapt(self, kernel: Kernel, *, uses_namespace: bool) -> Kernel:
        """Make `kernel` take either kind."""
        return kernel


AnyBackend: TypeAlias = Backend[Array, Namespace]
"""A backend as a kernel sees it, whichever it is."""


class Device(str):
    """A device's name, which knows its backend. There is one object for each device."""

    backend: Backend

    def __new__(cls, name: str, backend: Backend) -> Device:
        device = super().__new__(cls, name)
        device.backend = backend
        return device

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def __deepcopy__(self, memo: object) -> Device:
        return self
