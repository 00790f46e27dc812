"""`jit`, and the function that it returns."""

from __future__ import annotations

import functools
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

from pullback._graph import dispatch
from pullback._graph.mode import Mode, get_mode, switched
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor, Weak
from pullback._jit.arguments import Arrays, describe, flatten, in_words, paths, substitute
from pullback._jit.capture import ShapeChanged
from pullback._jit.deferred import Deferral
from pullback._jit.programs import PATIENCE, Call, Programs
from pullback._jit.replica import Replica
from pullback._jit.tracing import trace
from pullback._registry import devices
from pullback._registry.plugins import plugins
from pullback.compiler import _describe
from pullback.compiler._program import Term

P = ParamSpec("P")
R = TypeVar("R")

MAX_SIGNATURES = 64
MAX_REPLICAS = 4  # for one signature
SMALL_CALLS = (
    1000  # how many calls on small arrays run eagerly before their size is looked at again
)


class _Entry:
    """What is known about the calls with one signature."""

    __slots__ = ("eager_calls", "kept", "obstacle", "replicas", "traces")

    def __init__(self) -> None:
        self.replicas: list[Replica] = []
        self.obstacle = ""
        self.kept = False
        self.traces = 0
        self.eager_calls = 0

    def give_up(self, obstacle: str) -> None:
        """Run the Python from now on, as the default mode does: that is always right."""
        self.obstacle, self.replicas = obstacle, []


class Compiled(Generic[P, R]):
    """A function whose ops run as fused native code. `pb.jit` makes one."""

    def __init__(self, function: Callable[P, R], pure: bool) -> None:
        if not callable(function):
            raise TypeError(f"jit takes a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._pure = function, pure
        self._name = getattr(function, "__name__", type(function).__name__)
        self._has_warned = False
        self._forget()

    def _forget(self) -> None:
        self._generation = plugins.generation
        self._entries: dict[Any, _Entry] = {}
        self._programs = Programs(self._complain)
        self._recent: list[dict[str, str]] = []

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self, instance)

    def __reduce__(self) -> Any:
        module = sys.modules.get(self.__module__)
        if getattr(module, self._name, None) is self:  # it has taken its function's name
            return self._name
        return Compiled, (self._function, self._pure)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._call(args, kwargs, None)  # type: ignore[no-any-return]

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> str:
        """Make the call, and say which kernels it ran, what did not fuse, and why."""
        report: list[str] = []
        self._call(args, kwargs, report)
        return "\n".join(report or ["no ops"])

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], report: list[str] | None) -> Any:
        leaves: list[Any] = []
        structure: list[Any] = []
        flatten((args, kwargs), leaves, structure)
        mode = get_mode()
        for leaf in leaves:
            if type(leaf) is not Tensor:
                if arrays := Arrays(leaves):
                    return self._call_on_arrays(arrays, args, kwargs, report)
                break
        if mode.tracer is not None or mode.watch is not None:
            return self._function(*args, **kwargs)  # as a part of whatever is tracing
        for leaf in leaves:
            if type(leaf) is Tensor and leaf._node is not None:
                dispatch.concrete(leaf)
        device = devices.resolve(None)
        if self._generation != plugins.generation:
            self._forget()
        if self._pure:
            key = (mode.recording, device, *structure, *map(describe, leaves))
        else:
            key = tuple([leaf._value.shape for leaf in leaves if isinstance(leaf, Tensor)])
        try:
            entry = self._entries.get(key) or self._add_entry(key, args, kwargs)
        except TypeError:
            entry = _Entry()
            entry.obstacle = "an argument cannot be hashed"
        if self._pure and not entry.obstacle:
            for n, leaf in enumerate(leaves):
                if type(leaf) is float:
                    leaves[n] = convert(leaf, device)
                    leaves[n].__class__ = Weak
            result = self._call_pure(entry, leaves, structure, mode, report)
            if result is not NotImplemented:
                return result
        if report is not None and self._pure:
            reason = entry.obstacle or "a tensor that it writes is also another of its inputs"
            report.append(f"its Python runs on every call, because {reason}")
        return self._defer(entry, lambda: self._function(*args, **kwargs), report)

    def _call_on_arrays(
        self, arrays: Arrays, args: tuple[Any, ...], kwargs: dict[str, Any], report: Any
    ) -> Any:
        args = tuple(substitute(arg, arrays.tensor) for arg in args)
        kwargs = {name: substitute(arg, arrays.tensor) for name, arg in kwargs.items()}
        result = self._call(args, kwargs, report)
        arrays.write_back()
        return result

    def _add_entry(self, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Entry:
        if self._pure:
            leaves = (*paths(args, "args"), *paths(kwargs, "kwargs"))
            words = {path: in_words(x) for path, x in leaves if type(x) is not float}
            self._recent = recent = [*self._recent[1 - PATIENCE :], words]
            if len(recent) == PATIENCE:
                path = max(words, key=lambda p: len({x.get(p) for x in recent}), default="")
                if path and recent[-2].get(path) != words[path]:
                    self._complain(f"{path} ({recent[-2].get(path, 'absent')}, then {words[path]})")
        if len(self._entries) >= MAX_SIGNATURES:
            self._entries.pop(next(iter(self._entries.copy())), None)
        return self._entries.setdefault(key, _Entry())

    def _defer(self, entry: _Entry, body: Callable[[], Any], report: list[str] | None) -> Any:
        if entry.eager_calls > 0 and report is None:
            entry.eager_calls -= 1
            return body()
        call = Call(self._programs)
        deferral = Deferral(call)
        results: list[Any] = []
        try:
            with switched(tracer=deferral):
                result = body()
            flatten(result, results, [])
        finally:
            deferral.close(results)
        self._programs.note(call)
        entry.eager_calls = 0 if call.was_worth_it else SMALL_CALLS
        if report is not None:
            if call.ran and not call.was_worth_it:
                report.append("it runs eagerly: on arrays this small, only pure=True is faster")
            report += [line for x in call.ran for line in _describe.describe(x)]
            report += [_describe.unfused(*item) for item in deferral.unfused.items()]
        return result

    def _call_pure(
        self, entry: _Entry, leaves: list[Any], structure: list[Any], mode: Mode, report: Any
    ) -> Any:
        """Give the result, or NotImplemented if this call needs the function's Python."""
        for replica in entry.replicas:
            tensors = replica.gather(leaves)
            if tensors is None:
                continue
            if replica.is_aliased(tensors):
                return NotImplemented
            try:
                return self._run(entry, replica, leaves, tensors, {}, mode, report)
            except ShapeChanged:
                if not all(issued.term.pure for issued in replica.issued):
                    raise  # to start again would repeat a draw, or some other effect
                entry.give_up("the shape of a result depends on values")
                return NotImplemented

        if entry.traces >= PATIENCE and len(entry.replicas) >= MAX_REPLICAS:
            entry.give_up("a number or a captured tensor that it depends on keeps changing")
            return NotImplemented
        entry.traces += 1
        traced = trace(self._function, leaves, structure)
        replica, tensors, known, obstacle, kept, made_state = traced
        if made_state and entry.kept:
            obstacle = obstacle or "it keeps new tensors on every call"
        is_settled, entry.kept = entry.kept or not kept, kept
        if obstacle:
            entry.give_up(obstacle)
        elif is_settled and tensors is not None:
            entry.replicas = [replica, *entry.replicas[: MAX_REPLICAS - 1]]
        if tensors is None:
            return NotImplemented
        return self._run(entry, replica, leaves, tensors, known, mode, report)

    def _run(
        self,
        entry: _Entry,
        replica: Replica,
        leaves: list[Any],
        tensors: list[Tensor],
        known: dict[Term, Any],
        mode: Mode,
        report: list[str] | None,
    ) -> Any:
        if replica.needs_graph or (
            mode.scopes and any(x._node and x._node.levels for x in tensors)
        ):
            if report is not None:
                report.append("its ops are recorded one by one, for a gradient or a batch outside")
            outputs = self._defer(entry, lambda: replica.reissue(tensors, known), report)
        else:
            executable = replica.executable or replica.compile()
            outputs = replica.wrap(executable.run([x._value for x in tensors], known))
            if report is not None:
                report += _describe.describe(executable)
        return replica.finish(leaves, tensors, outputs)

    def _complain(self, culprit: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"jit is compiling {self._name} again and again, because of changes in {culprit}. "
                "Pass a changing number as a tensor, and pad arrays to a few shapes.",
                RuntimeWarning,
                stacklevel=2,
            )


class _Bound:
    """A compiled method of one object."""

    def __init__(self, compiled: Compiled[Any, Any], instance: object) -> None:
        self.__func__, self.__self__ = compiled, instance
        self.__wrapped__ = types.MethodType(compiled._function, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> str:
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
