"""`jit`, and the function that it returns."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

from pullback._base.mode import get_mode
from pullback._base.trees import flatten
from pullback._graph.tensor import Tensor
from pullback._jit.arguments import Substitution, is_array
from pullback._jit.churn import Warner
from pullback._jit.default.cache import LazyCache
from pullback._jit.pure.cache import NEEDS_PYTHON, TraceCache
from pullback._registry.plugins import plugins
from pullback._transforms.transformed import own_name

P = ParamSpec("P")
R = TypeVar("R")


class Compiled(Generic[P, R]):
    """A function whose ops run as fused native code. `pb.jit` makes one."""

    def __init__(self, function: Callable[P, R], pure: bool) -> None:
        if not callable(function):
            raise TypeError(f"pb.jit takes a function, not a {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._pure = function, pure
        self._name = getattr(function, "__name__", type(function).__name__)
        self._warner = Warner(self._name)
        self._generation = -1

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self, instance)

    def __reduce__(self) -> Any:
        return own_name(self) or (Compiled, (self._function, self._pure))

    # The second form is for arrays given where the function takes tensors.
    @overload
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(self, /, *args: Any, **kwargs: Any) -> R: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs, None)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Make the call, and say which kernels it ran, what did not fuse, and why."""
        report: list[str] = []
        self._call(args, kwargs, report)
        return "\n".join(report or ["no ops"])

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], report: list[str] | None) -> Any:
        leaves, structure = flatten([args, kwargs] if kwargs else args, subclasses=False)
        for leaf in leaves:
            if type(leaf) is not Tensor and is_array(leaf):
                tensors = Substitution(leaves)
                try:
                    return self._call(tensors.of(args), tensors.of(kwargs), report)
                finally:
                    tensors.write_back()
        mode = get_mode()
        if mode.tracer is not None and mode.tracer.needs_every_op:
            return self._function(*args, **kwargs)  # as a part of whatever is tracing
        if self._generation != plugins.generation:
            plugins.discover()
            self._lazy = LazyCache(self._warner)
            self._traces = TraceCache(self._function, self._lazy, self._warner)
            self._generation = plugins.generation
        if self._pure:
            result = self._traces.call(leaves, structure, mode, report)
            if result is not NEEDS_PYTHON:
                return result
        return self._lazy.call(lambda: self._function(*args, **kwargs), leaves, report)


class _Bound:
    """A compiled method of one object."""

    def __init__(self, compiled: Compiled[Any, Any], instance: object) -> None:
        self.__func__, self.__self__ = compiled, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        return self.__func__.explain(self.__self__, *args, **kwargs)


@overload
def jit(f: Callable[P, R], *, pure: bool = False) -> Compiled[P, R]: ...
@overload
def jit(*, pure: bool = False) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def jit(f: Any = None, *, pure: bool = False) -> Any:
    """Compile the ops of `f` into fused native code.

    By default the Python of `f` runs on every call, so the answer is always the one that `f` would
    give now. `pure=True` is a promise that `f` depends on no changing Python state: its Python
    then runs once for each signature. Captured tensors are still read and written on every call.
    """
    return functools.partial(Compiled, pure=pure) if f is None else Compiled(f, pure)
