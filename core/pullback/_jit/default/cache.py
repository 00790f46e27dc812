"""One function's compiled programs, and the choice of which are worth compiling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pullback._base.keys import fingerprint
from pullback._base.mode import get_mode, switched
from pullback._base.trees import flatten
from pullback._compiler.describe import describe, unfused
from pullback._compiler.executable import Executable
from pullback._compiler.rolling.compiling import compiled
from pullback._graph.tensor import Tensor
from pullback._jit.churn import PATIENCE, Warner, make_room
from pullback._jit.default.costs import Tradeoff, tradeoff_of
from pullback._jit.default.tracer import LazyTracer
from pullback._program.program import Program
from pullback._registry.backend import Array

R = TypeVar("R")

MAX_PROGRAMS = 256
MIN_ELEMENTS = 4000
"""A pass over this many elements takes as long as one unit of a `Tradeoff`'s cost."""

EAGER_CALLS = 200
"""How many calls on small arrays run eagerly before their captured arrays are measured again."""

_DEFERRED_OP_COST = 2
"""How many small eager ops take as long as one that is put off."""


class LazyCache:
    def __init__(self, warner: Warner) -> None:
        self._warner = warner
        self._compiled: dict[Program, tuple[Executable, Tradeoff]] = {}
        self._eager_calls: dict[object, int] = {}  # by the shapes of the arguments
        self._seen: dict[int, None] = {}
        self._misses = 0
        self._last: Program | None = None

    def call(self, body: Callable[[], R], leaves: Sequence[Any], report: list[str] | None) -> R:
        shapes = tuple([leaf._value.shape for leaf in leaves if isinstance(leaf, Tensor)])
        if report is None and (left := self._eager_calls.get(shapes)):
            self._eager_calls[shapes] = left - 1
            return body()
        call = _Call(self, explaining=report is not None)
        tracer = LazyTracer(get_mode().tracer, call.run, MIN_ELEMENTS if report is None else 0)
        results: list[Any] = []
        try:
            with switched(tracer=tracer):
                result = body()
            results = flatten(result, subclasses=False)[0]
        finally:
            tracer.close(results)
        if not call.missed:
            self._misses = max(0, self._misses - 1)
        # A few large ops may not make up for putting off all the rest.
        is_small = not call.ops or call.saved < MIN_ELEMENTS * (call.cost + tracer.passed_ops)
        # A library that scans only while it is being compiled would take those steps one by one.
        is_small &= tracer.looped_ops <= _DEFERRED_OP_COST * call.ops
        if is_small and not call.is_churning:
            make_room(self._eager_calls, MAX_PROGRAMS)
            self._eager_calls[shapes] = EAGER_CALLS
        if report is not None:
            report += [line for executable in call.ran for line in describe(executable)]
            report += [unfused(*item) for item in tracer.unfused.items()]
            if call.ran and is_small:
                report.append("on arrays this small it runs eagerly instead, unless pure=True")
        return result

    def find(self, program: Program, call: _Call) -> Executable:
        known = self._compiled.get(program)
        if known is None:
            tradeoff = tradeoff_of(program)
            compiles = tradeoff.saved >= MIN_ELEMENTS * tradeoff.cost
            if compiles and self._is_churning(program, call):
                call.is_churning = True
                return Executable(program, None)
            make_room(self._compiled, MAX_PROGRAMS)
            executable = compiled(program.pruned()) if compiles else Executable(program, None)
            known = self._compiled.setdefault(program, (executable, tradeoff))
        executable, tradeoff = known
        call.saved += tradeoff.saved if executable.compiles else 0
        call.cost += tradeoff.cost
        if call.explaining and not executable.compiles:
            return compiled(program.pruned())
        return executable

    def _is_churning(self, program: Program, call: _Call) -> bool:
        if (digest := hash(program)) in self._seen:
            return False
        make_room(self._seen, 4 * MAX_PROGRAMS)
        self._seen[digest] = None
        if not call.missed:
            call.missed = True
            self._misses = min(self._misses + 1, 2 * PATIENCE)
            previous, self._last = self._last, program
            if self._misses == PATIENCE and previous is not None:
                self._warner.of_recompiling(_difference(previous, program))
        call.new_programs += 1
        return self._misses > PATIENCE or call.new_programs > 8 * PATIENCE


class _Call:
    """Runs the programs of one call."""

    def __init__(self, cache: LazyCache, explaining: bool) -> None:
        self._cache = cache
        self.explaining = explaining
        self.missed = self.is_churning = False
        self.new_programs = self.ops = self.saved = self.cost = 0
        self.ran: list[Executable] = []

    def run(self, program: Program, inputs: list[Any]) -> list[Array]:
        self.ops += len(program.equations)
        executable = self._cache.find(program, self)
        if self.explaining:
            self.ran.append(executable)
        return executable.run(inputs)


def _difference(old: Program, new: Program) -> str:
    for before, after in zip(old.equations, new.equations, strict=False):
        a, b = before.call, after.call
        if a is b:
            continue
        if a.op is not b.op:
            return f"the ops that it applies ({a.op.name}, then {b.op.name})"
        if fingerprint(a.settings) != fingerprint(b.settings):
            return f"the settings of {a.op.name} ({a.settings}, then {b.settings})"
        for x, y in zip(a.args, b.args, strict=False):
            if repr(x) != repr(y):
                return f"an operand of {a.op.name} ({x}, then {y})"
        return "the strides of an array"
    return "the number of ops that it applies"
