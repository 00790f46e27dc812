"""The default mode's compiled tapes, and the choice of which are worth compiling."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pullback._jit.signatures import NUMBER
from pullback._jit.tape import Entry, compile_plan, terms_of
from pullback.compiler._executable import Executable
from pullback.compiler._piece import Compile
from pullback.compiler._program import fingerprint

MAX_PROGRAMS = 256
PATIENCE = 8
"""After this many calls in a row that each compile, a tape must come twice to be compiled."""

MIN_ELEMENTS = 4000
"""Putting an op off costs about what a kernel takes on this many elements: see `mlp_small`."""


def is_worth_fusing(tape: list[Entry]) -> bool:
    sizes = [signature.size for signature, _ in tape if signature.op and not signature.is_view]
    return sum(sizes) >= MIN_ELEMENTS * max(1, len(sizes))


class Programs:
    def __init__(self, complain: Callable[[str], None]) -> None:
        self._compiled: dict[Any, Executable] = {}
        self._seen: set[int] = set()
        self._complain = complain
        self._misses = 0
        self._last: list[Entry] = []

    def find(self, tape: list[Entry], wanted: tuple[int, ...], call: Call) -> Executable:
        key = (tuple(tape), wanted)
        executable = self._compiled.get(key)
        if executable is not None:
            return executable
        hook = compile_plan if is_worth_fusing(tape) else None
        if hook and self._is_churning(tape, hash(key), call):
            call.was_worth_it = True
            return _build(tape, wanted, None)
        if len(self._compiled) >= MAX_PROGRAMS:
            self._compiled.pop(next(iter(self._compiled.copy())), None)
        return self._compiled.setdefault(key, _build(tape, wanted, hook))

    def _is_churning(self, tape: list[Entry], digest: int, call: Call) -> bool:
        if digest in self._seen:
            return False
        if not call.compiled:
            call.compiled = True
            self._misses += 1
            previous, self._last = self._last, tape
            if self._misses == PATIENCE:
                self._complain(_difference(previous, tape))
        if len(self._seen) > 16 * MAX_PROGRAMS:
            self._seen.clear()
        self._seen.add(digest)
        return self._misses > PATIENCE

    def note(self, call: Call) -> None:
        if not call.compiled:
            self._misses = max(0, min(self._misses, 2 * PATIENCE) - 1)


class Call:
    """Runs the tapes of one call."""

    def __init__(self, programs: Programs) -> None:
        self._programs = programs
        self.compiled = False
        self.was_worth_it = False
        self.ran: list[Executable] = []

    def __call__(self, tape: list[Entry], inputs: list[Any], wanted: tuple[int, ...]) -> list[Any]:
        if not wanted:
            return []
        executable = self._programs.find(tape, wanted, self)
        self.was_worth_it = self.was_worth_it or executable.compiles
        self.ran.append(executable)
        return executable.run(inputs)


def _build(tape: list[Entry], wanted: tuple[int, ...], hook: Compile | None) -> Executable:
    terms = terms_of(tape)
    inputs = [term for term in terms if term.kernel is None]
    return Executable(terms, inputs, [terms[n] for n in wanted], hook)


def _difference(old: list[Entry], new: list[Entry]) -> str:
    for (before, _), (after, _) in zip(old, new, strict=False):
        if before is after or NUMBER in (before, after):
            continue
        a, b = before.template, after.template
        if a.name != b.name:
            return f"the ops that it applies ({a.name}, then {b.name})"
        if fingerprint(a.settings) != fingerprint(b.settings):
            return f"the settings of {a.name} ({a.settings}, then {b.settings})"
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"an array's type ({a.dtype}{list(a.shape)}, then {b.dtype}{list(b.shape)})"
        return f"a constant operand of {a.name}"
    return "the number of ops that it applies"
