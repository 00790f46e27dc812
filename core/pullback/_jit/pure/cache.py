"""One function's traces: finds the one that fits a call, or makes one."""

from __future__ import annotations

import functools
import reprlib
import weakref
from collections.abc import Callable
from typing import Any

from pullback._base.locking import Renewed
from pullback._base.mode import Mode
from pullback._base.trees import Structure
from pullback._compiler.algebra.lowering import LoweringFailed
from pullback._graph.tensor import Tensor, Weak
from pullback._jit.churn import PATIENCE, Warner, make_room
from pullback._jit.default.cache import LazyCache
from pullback._jit.pure.compiled import CompiledTrace
from pullback._program.calls import ShapeChanged
from pullback._program.growth import Growth
from pullback._program.guards import is_object, signature_of
from pullback._program.staging import alive
from pullback._program.tracing import MustRunEagerly, Tracing, argument_paths
from pullback._registry import devices
from pullback._registry.types import in_words

MAX_SIGNATURES = 64
MAX_TRACES = 4  # for one signature
MAX_OPS = 500_000
"""Tracing this many takes some seconds, and half a gigabyte."""
HITS_TO_FORGIVE = 16
WAIT_SECONDS = 5.0
"""A thread waits this long for its turn. The holder may be waiting for it, so not for ever."""

NEEDS_PYTHON = object()
"""No trace can serve this call. The default mode can, for it is always right."""


class _Entry(Renewed):
    """What is known about the calls with one signature.

    Its lock is held to trace, and to run a trace that writes. So calls from several threads lose
    no write, although they skip any lock that the function itself takes.
    """

    def __init__(self) -> None:
        super().__init__()
        self.traces: list[CompiledTrace] = []
        self.is_stateful = False
        self.misses = 0
        """How many calls no trace has fitted."""
        self._hits = 0
        self.refusal = ""
        self.is_too_long = False
        self.left_over: list[weakref.ref[Tensor]] | None = None
        """What the function kept of the last trace, if that was unsettled."""
        self.objects: list[object] = []
        """The arguments that the signature has by id, or weak references to them."""

    def note_hit(self) -> None:
        """A change that comes once in many calls, as an epoch's does, is worth a trace."""
        self._hits += 1
        if self._hits >= HITS_TO_FORGIVE:
            self.misses, self._hits, self.refusal = 0, 0, ""

    def should_trace(self) -> bool:
        """A refused function is traced ever more rarely: the cause may have been one odd call."""
        self.misses, self._hits = self.misses + 1, 0
        return not self.refusal or not (self.is_too_long or self.misses & (self.misses - 1))


class TraceCache:
    def __init__(
        self, function: Callable[..., Any], lazy: LazyCache, warner: Warner, *, bounded: bool = True
    ) -> None:
        self._max_ops = MAX_OPS if bounded else None
        self._function, self._lazy, self._warner = function, lazy, warner
        self._entries: dict[tuple[object, ...], _Entry] = {}
        self._recent: list[dict[str, str]] = []  # new signatures in words; each reuse forgives one
        self.last_used: CompiledTrace | None = None

    def call(
        self, leaves: list[Any], structure: Structure, mode: Mode, report: list[str] | None
    ) -> Any:
        device = devices.resolve(None)
        context = mode.recording, not mode.step, mode.watch is None, mode.tracer is None, device
        key = context, signature_of(leaves, structure, device)
        try:
            entry = self._entries.get(key)
        except TypeError:
            return self._fall_back("an argument cannot be hashed", report)
        if entry is None:
            entry = self._new_entry(key, leaves, structure)
        elif self._recent:
            del self._recent[:1]
        if not entry.is_stateful:
            for compiled in entry.traces:
                if (inputs := compiled.trace.gather(leaves)) is not None:
                    return self._repeat(entry, compiled, leaves, inputs, mode, report)
        lock = entry.lock
        if not lock.acquire(timeout=WAIT_SECONDS):
            return NEEDS_PYTHON
        try:
            for compiled in entry.traces:
                if (inputs := compiled.trace.gather(leaves)) is not None:
                    return self._repeat(entry, compiled, leaves, inputs, mode, report)
            if entry.misses >= PATIENCE and len(entry.traces) >= MAX_TRACES and not entry.refusal:
                entry.refusal = f"{entry.traces[0].mismatch(leaves, structure)} keeps changing"
            if not entry.should_trace():
                return self._fall_back(entry.refusal, report)
            with Growth(self._max_ops) as growth:
                return self._trace(entry, leaves, structure, mode, report, growth)
        finally:
            lock.release()

    def _fall_back(self, reason: str, report: list[str] | None) -> Any:
        if report is not None:
            report.insert(0, f"its Python runs on every call, because {reason}")
        self._warner.of_falling_back(reason)
        return NEEDS_PYTHON

    def _repeat(
        self,
        entry: _Entry,
        compiled: CompiledTrace,
        leaves: list[Any],
        inputs: list[Tensor],
        mode: Mode,
        report: list[str] | None,
    ) -> Any:
        self.last_used = compiled
        if entry.misses:
            entry.note_hit()
        try:
            return compiled.call(leaves, inputs, mode, report)
        except CompiledTrace.Failed as failure:
            if isinstance(failure.__cause__, ShapeChanged):
                entry.traces, entry.refusal = [], "the shape of a result depends on values"
                self._fall_back(entry.refusal, report)
        return NEEDS_PYTHON  # which will raise the error again, or catch it

    def _trace(
        self,
        entry: _Entry,
        leaves: list[Any],
        structure: Structure,
        mode: Mode,
        report: list[str] | None,
        growth: Growth,
    ) -> Any:
        left_over = None if entry.left_over is None else set(map(id, alive(entry.left_over)))
        tracing = Tracing(self._function, leaves, structure, left_over, growth)
        recorder, compiled, outputs = tracing.recorder, None, None
        is_computing = False
        try:
            tracing.run()
            if not recorder.refusal and not tracing.unsettled:
                compiled, is_computing = CompiledTrace(tracing, self._lazy, TraceCache), True
                outputs = compiled.finish_first_call(tracing, mode, report)
                is_computing = False
            recorder.commit()
        except BaseException as error:
            if is_computing and not isinstance(error, Exception):
                recorder.undo()  # as in a later call. To commit would start the work again
                raise
            is_fault_ours = isinstance(error, Exception) and not recorder.has_effects
            if not (is_fault_ours or isinstance(error, MustRunEagerly)):
                recorder.commit()
                raise
            # The error may come of the stand-ins. If not, the default mode will raise it again.
            recorder.undo()
            if isinstance(error, LoweringFailed):
                raise
            if isinstance(error, MustRunEagerly) or entry.misses >= PATIENCE:
                entry.refusal = (
                    str(error)
                    if isinstance(error, MustRunEagerly)
                    else (f"it raises a {type(error).__name__} whenever it is traced")
                )
                self._fall_back(entry.refusal, report)
            return NEEDS_PYTHON
        finally:
            entry.is_too_long = bool(growth.refusal)

        result = tracing.result() if outputs is None else tracing.result_from(outputs)
        refusal = recorder.refusal or (tracing.unsettled if entry.left_over is not None else "")
        if tracing.unsettled:
            entry.left_over = [*map(weakref.ref, tracing.survivors)]
        if refusal:
            entry.refusal = refusal
            self._fall_back(refusal, report)
        elif compiled is not None:
            entry.is_stateful |= bool(compiled.trace.writes or compiled.trace.new_grads)
            entry.traces = [compiled, *entry.traces[: MAX_TRACES - 1]]
            self.last_used = compiled
        elif report is not None:
            report.append(f"the next call will trace it again, because {tracing.unsettled}")
        return result

    def _new_entry(
        self, key: tuple[object, ...], leaves: list[Any], structure: Structure
    ) -> _Entry:
        self._note_new_signature(leaves, structure)
        entry, forget = _Entry(), functools.partial(_forget, weakref.ref(self), key)
        for leaf in leaves:
            if not isinstance(leaf, Tensor) and is_object(leaf):
                is_weak = type(leaf).__weakrefoffset__ != 0
                entry.objects.append(weakref.ref(leaf, forget) if is_weak else leaf)
        make_room(self._entries, MAX_SIGNATURES)
        return self._entries.setdefault(key, entry)

    def _note_new_signature(self, leaves: list[Any], structure: Structure) -> None:
        words = dict(zip(argument_paths(structure), map(_in_words, leaves), strict=True))
        self._recent = recent = [*self._recent[1 - PATIENCE :], words]
        if len(recent) == PATIENCE:
            path = max(words, key=lambda path: len({x.get(path) for x in recent}), default="")
            if path and recent[-2].get(path) != words[path]:
                before = recent[-2].get(path, "absent")
                self._warner.of_recompiling(f"{path} ({before}, then {words[path]})")


def _forget(cache: weakref.ref[TraceCache], key: tuple[object, ...], _: object) -> None:
    if (own := cache()) is not None:
        own._entries.pop(key, None)


def _in_words(leaf: object) -> str:
    if isinstance(leaf, Tensor):
        return (
            "a float"
            if type(leaf) is Weak
            else f"{in_words(leaf.dtype, leaf.shape)} on {leaf.device}"
        )
    return f"a {type(leaf).__name__} at {id(leaf):#x}" if is_object(leaf) else reprlib.repr(leaf)
