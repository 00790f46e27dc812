"""From a device's name to the device, and which one is the default."""

from __future__ import annotations

import os

from pullback._base.blocks import ModeChange
from pullback._base.mode import get_mode
from pullback._registry.backend import Backend, Device
from pullback._registry.plugins import Remembered, plugins
from pullback.errors import DeviceError, PluginError

DEVICE_VARIABLE = "PULLBACK_DEVICE"

_interned: dict[tuple[type, str, str], Device] = {}
_default: str | None = None


def _list_backends(_: None) -> dict[str, Backend]:
    found: dict[str, Backend] = {}
    owners: dict[str, str] = {}
    for plugin, backend in plugins.collect("pullback_backends", Backend):
        if not isinstance(getattr(backend, "name", None), str):
            plugins.report(plugin, "gave a backend", TypeError(f"{type(backend)} has no `name`"))
            continue
        if backend.name in found:
            raise PluginError(
                f"plugins {owners[backend.name]!r} and {plugin!r} both give a backend named "
                f"{backend.name!r}. Rename one, or remove one with pb.unregister_plugin."
            )
        found[backend.name], owners[backend.name] = backend, plugin
    return found


_backends = Remembered(_list_backends)


def backends() -> list[Backend]:
    """Every registered backend, lowest rank first. Among equals, "auto" goes by the alphabet."""
    by_name = sorted(_backends[None].values(), key=lambda backend: backend.name, reverse=True)
    return sorted(by_name, key=lambda backend: backend.rank)


def probe(backend: Backend) -> tuple[list[str], str]:
    """Return the backend's usable devices and, if it has none, the reason."""
    try:
        names = list(backend.devices())
    except Exception as error:
        return [], str(error) or type(error).__name__
    return names, "" if names else "it found no device"


def _intern(name: str, backend: Backend) -> Device:
    # A hook may build its backend anew on each call; live tensors must still find it the same.
    device = _interned.setdefault((type(backend), backend.name, name), Device(name, backend))
    device.backend = backend
    return device


def _claims(backend: Backend, name: str) -> bool:
    try:
        return backend.claims(name)
    except Exception:  # its reason is given with the others' below
        return False


def _find(name: str) -> Device:
    if name == "auto":
        for backend in reversed(backends()):
            if names := probe(backend)[0]:
                return _intern(names[0], backend)
    claimants = [backend for backend in backends() if _claims(backend, name)]
    for backend in claimants:
        for own in probe(backend)[0]:
            if name in (own, own.partition(":")[0]):
                return _intern(own, backend)
    reasons = []
    for backend in claimants or backends():
        names, reason = probe(backend)
        reasons.append(f"Backend {backend.name!r}: {reason or 'it has ' + ', '.join(names)}")
    if not claimants:
        reasons.insert(0, "No registered backend has a device of that name")
        reasons += [f"Plugin {plugin!r}: {why}" for plugin, why in plugins.failures.items()]
        reasons.append("Install or unblock the plugin that gives it; `pullback info` lists them")
    raise DeviceError(
        f"device {name!r} is not available. " + " ".join(f"{r.rstrip('.')}." for r in reasons)
    )


_by_name = Remembered(_find)


def resolve(name: str | None) -> Device:
    """Find a device by name. None is the default device."""
    if name is None:
        name = get_mode().device or _default or os.environ.get(DEVICE_VARIABLE) or "cpu"
    if type(name) is Device:
        return name
    if isinstance(name, ModeChange):
        raise DeviceError('pb.device(...) makes a `with` block. Pass the name itself, as "cuda".')
    if not isinstance(name, str):
        raise DeviceError(f'a device is a name such as "cpu" or "cuda:0", not {name!r}')
    return _by_name[name]


def device_holding(value: object) -> Device | None:
    """Give the device of a backend's own array, and None for anything else."""
    for backend in backends():
        try:
            if not backend.is_array(value):
                continue
        except ImportError:  # its library is not installed, so the array is not its own
            continue
        return resolve(backend.device_of(value))
    return None


def devices() -> list[Device]:
    """List the devices that can be used."""
    return [_intern(name, backend) for backend in backends() for name in probe(backend)[0]]


def default_device() -> Device:
    """Give the device on which new tensors are made."""
    return resolve(None)


def set_default_device(name: str | None) -> None:
    """Make new tensors on this device, in every thread. None undoes the choice."""
    global _default
    _default = None if name is None else str(resolve(name))


def device(name: str) -> ModeChange:
    """Make new tensors on this device, within a `with` block or a decorated function."""
    return ModeChange(device=resolve(name))
