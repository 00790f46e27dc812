"""`pb.adopt`, as a `with` block and as a decorator."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Callable
from types import FrameType, MethodType, ModuleType
from typing import Any, TypeVar, cast, overload

from pullback._adopt import suspicions
from pullback._adopt.calls import is_tensor, leaves
from pullback._adopt.proxies import original_of
from pullback._adopt.swapping import Claim, swapper
from pullback._base.blocks import ModeChange
from pullback._base.mode import Mode, get_mode, switched
from pullback._graph.operands import device_of
from pullback._transforms.transformed import transformed
from pullback.errors import TrackingError

F = TypeVar("F", bound=Callable[..., Any])

_NEVER = ("builtins", "cmath", "math", "numpy", "pullback")
"""The stand-ins themselves compute with these."""


class Adoption(ModeChange):
    """What `pb.adopt` returns for modules: a `with` block or a decorator."""

    def __init__(self, claim: Claim) -> None:
        super().__init__()
        self._claim = claim
        self._covers = claim.covers
        self._refused: dict[int, list[TrackingError]] = {}

    _check_equality = staticmethod(suspicions.check_equality)
    _watch_rounding = staticmethod(suspicions.watch_rounding)

    def _refusals(self) -> list[TrackingError]:
        """The conversions that have failed in this thread's block."""
        return self._refused.setdefault(threading.get_ident(), [])

    def _begin(self) -> Callable[[Mode], Mode]:
        swapper.acquire(self._claim)
        return lambda mode: (
            mode if self in mode.adopted else mode.but(adopted=(*mode.adopted, self))
        )

    def _leave(self, caller: FrameType) -> None:
        try:
            super()._leave(caller)
        finally:
            swapper.release(self._claim)
        if self._refused and self not in get_mode().adopted:
            suspicions.check_refusals(self._refused.pop(threading.get_ident(), []))

    def __call__(self, function: F) -> F:
        """Run a function in the block, with its own module adopted too."""
        return adopted(function, sorted(self._claim.names), self._claim)

    def _again(self, function: F) -> F:
        """Give a function that opens this block again, whenever it is called."""
        return super().__call__(function)


def adopted(function: F, names: list[str], claim: Claim | None = None) -> F:
    if not callable(function):
        raise TypeError(f"pb.adopt(...) decorates a function, not a {type(function).__name__}")
    claim = claim or Claim(names, ())
    home = _home_of(function)
    if home is not None and not _is_never(name := str(home.get("__name__"))):
        claim = Claim({*claim.names, name}, (*claim.unlisted, home))
    block = Adoption(claim)
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        return block._again(function)
    if inspect.isasyncgenfunction(function):
        raise TypeError("an async generator cannot be decorated: use `with` inside it")

    def call(*args: Any, **kwargs: Any) -> Any:
        with block:
            run = swapper.clone(function)
            if home is not None:
                reach = functools.partial(swapper.argument, home)
                args, kwargs = (*map(reach, args),), {key: reach(x) for key, x in kwargs.items()}
            tensors = filter(is_tensor, leaves((args, kwargs)))
            device = next(filter(None, map(device_of, tensors)), None)
            if device is None or device.backend.on_host:
                return run(*args, **kwargs)
            with switched(device=device):  # where `np.zeros` is to make its tensor
                return run(*args, **kwargs)

    return cast(F, transformed(call, adopted, function, names))


def _home_of(function: Any) -> dict[str, Any] | None:
    """Give the globals of the code that a callable runs, through decorators and transforms."""
    function = inspect.unwrap(original_of(function))
    if isinstance(function, functools.partial):
        return _home_of(function.func)
    if isinstance(function, MethodType):
        return _home_of(function.__func__)
    if inspect.isfunction(function):
        return function.__globals__
    owner = function if isinstance(function, type) else type(function)
    module = sys.modules.get(owner.__module__)
    return None if module is None else vars(module)


def _is_never(name: str) -> bool:
    return name.partition(".")[0] in _NEVER


@overload
def adopt(*modules: ModuleType | str) -> Adoption: ...
@overload
def adopt(function: F, /) -> F: ...
def adopt(*modules: Any) -> Any:
    """Let code that you do not edit compute with tensors, in a `with` block or a function.

    Within the block, and in this thread or task alone, the modules' calls of NumPy, `math`, `cmath`
    and SciPy accept tensors: `np.zeros` gives an array that can be filled with them, and
    `float(t)` and `np.asarray(t)` keep the gradient. Everywhere else the modules are as they were.

    Args:
        modules: Modules or their names. A package brings its submodules. As a decorator, `adopt`
            adds the function's own module, and `pb.adopt(f)` adopts that alone.
    """
    modules = tuple(map(original_of, modules))
    if len(modules) == 1 and callable(modules[0]) and not isinstance(modules[0], ModuleType):
        return adopted(modules[0], [])
    caller = sys._getframe(1).f_globals
    names, unlisted = [], []
    for module in modules:
        if not isinstance(module, ModuleType | str):
            raise TypeError(
                f"pb.adopt takes modules or their names, not a {type(module).__name__}. To adopt "
                "modules for a function, write pb.adopt(module)(function)."
            )
        name = module if isinstance(module, str) else module.__name__
        if _is_never(name):
            raise ValueError(
                f"{name} itself cannot be adopted. Adopt the module that calls it, as "
                "pb.adopt(__name__) does."
            )
        if isinstance(module, ModuleType):
            unlisted.append(vars(module))
        elif name == caller.get("__name__"):
            unlisted.append(caller)
        else:
            with switched(adopted=()):
                importlib.import_module(name)
        names.append(name)
    return Adoption(Claim(names, unlisted))
