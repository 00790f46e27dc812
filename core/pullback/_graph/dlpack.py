"""DLPack, both ways. Memory is shared only with `copy=False`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from pullback._base.mode import get_mode
from pullback._graph import dispatch, export
from pullback._graph.node import next_serial
from pullback._graph.op import op
from pullback._graph.scope import escaped
from pullback._graph.tensor import Tensor, as_array, wrap
from pullback._graph.views import links_of
from pullback._graph.writes import rebind
from pullback._registry import devices
from pullback._registry.backend import AnyBackend, Array, Backend, Device
from pullback.errors import DeviceError

__all__ = ["from_dlpack"]

_HOST = (1, 0)  # DLPack's device type and number
T = TypeVar("T")


def _in_turn(device: Device, function: Callable[..., T], *args: Any) -> T:
    """Use memory that another library also uses, from a stream of which we know nothing."""
    backend = device.backend

    def run() -> T:
        backend.synchronize()
        result = function(*args)
        backend.synchronize()
        return result

    return backend.bind(run, device)()  # type: ignore[no-any-return]


@op(fixed_shape=True)
def read_shared(*, tensor: Shared, device: Device) -> Array:
    """An impure op, so that a compiled function reads the memory on every call."""
    return _in_turn(device, device.backend.copy, tensor.memory)  # type: ignore[no-any-return]


class Shared(Tensor):
    """A tensor whose memory another library can write.

    Ops get a snapshot, so what they record stays as it was. Writes go into the memory.
    """

    __slots__ = ()

    @property
    def memory(self) -> Array:
        return self._link  # type: ignore[return-value]  # the slot is free, since this is never a view

    @property
    def _version(self) -> int:
        return next_serial()  # nobody tells us of a write, so views are always out of date

    @_version.setter
    def _version(self, version: int) -> None:
        pass

    def _differs_from(self, value: Array) -> bool:
        if (tracer := get_mode().tracer) is not None:  # so that no trace stands for a later call
            tracer.read(read_shared.apply(tensor=self, device=self._device))
        return not _in_turn(self._device, _same, self.memory, value)

    def _plain(self) -> Tensor:
        backend, device = self._device.backend, self._device
        if self._node is None:
            if get_mode().tracer is not None:
                return read_shared.apply(tensor=self, device=device)
            return wrap(_in_turn(device, backend.snapshot, self.memory), None, device)
        if self._differs_from(self._value):
            rebind(self, wrap(_in_turn(device, backend.snapshot, self.memory), None, device))
        return wrap(self._value, self._node, device)

    def _point_at(self, new: Tensor) -> None:
        backend, tracer = self._device.backend, get_mode().tracer
        if new._node is not None and new._node.levels:
            raise escaped(new._node.levels[-1])
        value = dispatch.concrete(new) if tracer is None else tracer.show(new)
        if self._differs_from(value):  # the memory may be read-only
            _in_turn(self._device, backend.assign, self.memory, (Ellipsis,), value)
        self._value = value
        self._node = new._node if new._node is not None and new._node.tracked else None


def _same(a: Array, b: Array) -> bool:
    return bool(((a == b) | ((a != a) & (b != b))).all())


def _share(tensor: Tensor, memory: Array) -> Tensor:
    tensor._link = memory  # type: ignore[assignment]
    tensor.__class__ = Shared
    return as_array(tensor)


def _backend_for(device_type: int) -> Backend:
    for backend in devices.backends():
        if device_type in backend.dlpack_device_types:
            return backend
    raise DeviceError(f"no backend takes DLPack device type {device_type}: see `pullback info`")


def _imported(x: object, backend: AnyBackend, *, shared: bool) -> Array:
    take = backend.namespace.from_dlpack
    try:
        memory = take(x, copy=False) if shared else take(x)
    except TypeError:  # a producer from before the protocol had `copy`, when none made copies
        if not shared:
            raise
        memory = take(x)
    if memory.dtype.kind not in "biufc":
        raise TypeError(f"tensors have no {memory.dtype}: convert the array to float32 first")
    return memory


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """Make a tensor of any array that speaks DLPack.

    With `copy=False` the two share memory, and each sees the other's writes.
    """
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"a {type(x).__name__} has no __dlpack__. Use pb.tensor.")
    if isinstance(x, Tensor) and copy is not False:
        return x.copy().to(device or x.device)
    backend = _backend_for(int(x.__dlpack_device__()[0]))
    memory = _memory_of(x) if isinstance(x, Tensor) else _imported(x, backend, shared=copy is False)
    own = devices.resolve(backend.device_of(memory))
    target = own if device is None else devices.resolve(device)
    if copy is not False:
        return as_array(wrap(_in_turn(own, backend.copy, memory), None, own)).to(target)
    if target is not own:
        raise ValueError(f"memory on {own} cannot be shared with {target}: leave out copy=False")
    return _share(wrap(memory, None, own), memory)


def _memory_of(tensor: Tensor) -> Array:
    """Move the tensor's base into memory that stays put, and give the tensor's part of it."""
    export.read(tensor, "sharing memory by DLPack", loses="implicitly")
    links, base = links_of(tensor)
    if not isinstance(base, Shared):
        value = base._value = export.read(base, "sharing memory by DLPack")
        _share(base, base._device.backend.copy(value))
    assert isinstance(base, Shared)
    memory = base.memory
    for link in reversed(links):
        memory = link.op._kernels[base._device](memory, **link.settings)
    if isinstance(memory, np.generic):
        raise BufferError("a view of a single element cannot share memory. Take a slice.")
    return memory


def to_dlpack(tensor: Tensor, *, copy: bool | None = None, **options: Any) -> Any:
    """Export a copy of the values, or with `copy=False` the tensor's own memory."""
    device, backend = tensor._device, tensor._device.backend
    if copy is False:
        memory, options["copy"] = _memory_of(tensor), False
    else:
        value = export.read(tensor, "exporting by DLPack", loses="implicitly")
        if options.get("dl_device") == _HOST and not backend.on_host:
            return np.array(backend.to_host(value)).__dlpack__(**{**options, "stream": None})
        memory = backend.copy(value)
    # The consumer is made to wait for the current device's stream, so that must be the tensor's.
    return backend.bind(memory.__dlpack__, device)(**options)


def dlpack_device(tensor: Tensor) -> tuple[int, int]:
    """Give DLPack's device type and number."""
    types = tensor._device.backend.dlpack_device_types
    if not types:
        raise BufferError(f"the backend of {tensor._device} has no DLPack. Call .numpy().")
    return types[0], int(tensor._device.partition(":")[2] or 0)
