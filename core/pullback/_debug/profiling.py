"""Time and memory by op, from a plugin that wraps every kernel."""

from __future__ import annotations

import contextlib
import contextvars
import time
import weakref
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

from pullback._base.locking import shared
from pullback._base.mode import get_mode
from pullback._graph.kernels import declared_kernel
from pullback._graph.op import Op
from pullback._registry.backend import Array, Backend, Kernel
from pullback._registry.hooks import hookimpl
from pullback._registry.plugins import register_plugin, unregister_plugin


@dataclass
class OpCost:
    """What one op's kernel cost. A rule's work counts towards the ops that it calls."""

    calls: int = 0
    seconds: float = 0.0
    backward_seconds: float = 0.0
    """The part of `seconds` that was spent in derivative rules."""
    bytes: int = 0
    """The size of its results, other than views of its inputs."""


class Profile:
    """What `pb.profile` measures. Print it for a table."""

    def __init__(self) -> None:
        self.ops: dict[str, OpCost] = {}
        self.seconds = 0.0
        """The whole block, with the Python between the kernels."""
        self.peak_bytes = 0
        """The most memory that results made in the block held at one time."""
        self._live: dict[int, weakref.ref[Any]] = {}
        self._live_bytes = 0

    def _count(self, name: str, seconds: float, fresh: list[Array]) -> None:
        with shared.lock:
            cost = self.ops.setdefault(name, OpCost())
            cost.calls += 1
            cost.seconds += seconds
            cost.backward_seconds += seconds if get_mode().watch is not None else 0.0
            for array in fresh:
                size = array.size * array.dtype.itemsize
                cost.bytes += size
                with contextlib.suppress(TypeError):  # a scalar cannot be weakly held
                    self._hold(_owner(array), size)

    def _hold(self, owner: Array, size: int) -> None:
        def release(_: object, key: int = id(owner)) -> None:
            with shared.lock:
                del self._live[key]
                self._live_bytes -= size

        if id(owner) not in self._live:
            self._live[id(owner)] = weakref.ref(owner, release)
            self._live_bytes += size
            self.peak_bytes = max(self.peak_bytes, self._live_bytes)

    def __str__(self) -> str:
        width = max(map(len, ["op", *self.ops]))
        rows = [f"{'op':<{width}}    calls         ms  in backward     MB made"]
        for name, cost in sorted(self.ops.items(), key=lambda item: -item[1].seconds):
            rows.append(
                f"{name:<{width}} {cost.calls:>8} {cost.seconds * 1e3:>10.3f} "
                f"{cost.backward_seconds * 1e3:>12.3f} {cost.bytes / 1e6:>11.3f}"
            )
        kernels = sum(cost.seconds for cost in self.ops.values())
        rows.append(
            f"{kernels * 1e3:.3f} ms in kernels, of {self.seconds * 1e3:.3f} ms. "
            f"Peak memory {self.peak_bytes / 1e6:.3f} MB."
        )
        return "\n".join(rows)

    __repr__ = __str__


def _owner(array: Array) -> Array:
    base = getattr(array, "base", None)
    return array if base is None else base


_running: contextvars.ContextVar[tuple[Profile, ...]] = contextvars.ContextVar(
    "pullback profiles", default=()
)


def _timed(name: str, kernel: Kernel, backend: Backend) -> Kernel:
    def run(*arrays: Any, **settings: Any) -> Any:
        profiles = _running.get()
        if not profiles:  # another thread's work, or an op inside another's kernel
            return kernel(*arrays, **settings)
        token = _running.set(())
        try:
            backend.synchronize()
            start = time.perf_counter()
            result = kernel(*arrays, **settings)
            backend.synchronize()
            seconds = time.perf_counter() - start
        finally:
            _running.reset(token)
        given = {id(_owner(array)) for array in arrays}
        outputs = result if isinstance(result, tuple) else (result,)
        fresh = [x for x in outputs if backend.is_array(x) and id(_owner(x)) not in given]
        for each in profiles:
            each._count(name, seconds, [backend._wrapped(x) for x in fresh])
        return result

    return run


class _Plugin:
    """Registered while any thread is profiling."""

    def __init__(self) -> None:
        self._users = 0

    @hookimpl(wrapper=True)
    def pullback_kernel(self, op: Op, backend: Backend) -> Generator[None, Any, Kernel | None]:
        kernel = (yield) or declared_kernel(op, backend)
        return kernel and _timed(op.name, kernel, backend)

    def __enter__(self) -> None:
        with shared.lock:
            register_plugin(self, "profile")
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with shared.lock:
            self._users -= 1
            if not self._users:
                unregister_plugin(self)


_plugin = _Plugin()


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Measure time and memory by op: `with pb.profile() as costs: ...`, then `print(costs)`."""
    costs = Profile()
    with _plugin:
        token = _running.set((*_running.get(), costs))
        start = time.perf_counter()
        try:
            yield costs
        finally:
            costs.seconds = time.perf_counter() - start
            _running.reset(token)
