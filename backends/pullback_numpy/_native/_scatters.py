"""Keeps the tasks of a loop from writing to one element at once.

Each task but the first adds to a copy of its own, and the copies are joined in a fixed order. So
the sums do not depend on the number of threads, as they would with atomic additions.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from pullback.compiler import Apply, Buffer, Constant, Load, Loop, Scalar, Scatter
from pullback_numpy._native import _vectors as c
from pullback_numpy._native._source import Source

_MAX_COPIES = 16
_WORK_PER_COPIED_VECTOR = 48  # so that filling and joining the copies adds a tenth at most


def shared_targets(loop: Loop) -> dict[Buffer, list[Scatter]]:
    """Give the buffers to which two points may write, each with the instructions that do."""
    found: dict[Buffer, list[Scatter]] = {}
    for step in loop.body:
        if isinstance(step, Scatter):
            found.setdefault(loop.views[step.view].buffer, []).append(step)
    return {buffer: steps for buffer, steps in found.items() if _may_collide(loop, steps)}


def _may_collide(loop: Loop, steps: Sequence[Scatter]) -> bool:
    def is_fixed(value: int) -> bool:
        step = loop.body[value]
        if isinstance(step, Load):
            return not any(loop.views[step.view].strides)
        return isinstance(step, Constant | Scalar) or (
            isinstance(step, Apply) and all(map(is_fixed, step.args))
        )

    strides = zip(loop.shape, loop.views[steps[0].view].strides, strict=True)
    is_one_slice = len(steps) == 1 and all(stride or n == 1 for n, stride in strides)
    return not (is_one_slice and all(is_fixed(x.arg) for x in steps[0].subscripts))


def most_tasks(loop: Loop, work: int, lanes: int) -> int | None:
    """Give the number of tasks that a loop's scatters allow, if they set a limit."""
    if not (targets := shared_targets(loop)):
        return None
    if not all(step.accumulate for steps in targets.values() for step in steps):
        return 1
    vectors = sum(math.prod(buffer.shape) for buffer in targets) // lanes + 1
    affordable = min(_MAX_COPIES, 1 + work // (vectors * _WORK_PER_COPIED_VECTOR))
    return 1 << affordable.bit_length() - 1


class Copies:
    """The tasks' copies of one buffer, which lie from `start` in the block of partial results."""

    def __init__(
        self, source: Source, loop: Loop, views: list[int], tasks: int, start: str
    ) -> None:
        self._source, self._views, self._count = (
            source,
            {n: loop.views[n] for n in views},
            tasks - 1,
        )
        buffer = loop.views[views[0]].buffer
        self._dtype, self._size = buffer.dtype, math.prod(buffer.shape)
        self._pitch = self._size + -self._size % 64  # no two tasks share a cache line
        self._kind, self._start = c.element(buffer.dtype), start
        self.bytes = self._count * self._pitch * buffer.dtype.itemsize

    def _copy(self, number: str) -> str:
        kind = self._kind
        return f"{kind} *const copy = ({kind} *)({self._start}) + {number} * {self._pitch};"

    def start(self) -> None:
        """Point the views at the task's own copy."""
        with self._source.block("if (task)"):
            zero, kind = c.literal(-0.0, self._dtype), c.element(self._dtype)
            self._source.emit(
                self._copy("(task - 1)"),
                f"for (i64 i = 0; i < {self._pitch}; i += LANES)",
                f"    *({kind}m *)(copy + i) = SPLAT({kind}v, {zero});",
                *(f"data{n} = copy + {view.offset};" for n, view in self._views.items()),
            )

    def finish(self) -> None:
        (n, view), kind = next(iter(self._views.items())), self._kind
        adds = "|=" if self._dtype.kind == "b" else "+="
        with self._source.block(f"for (i64 task = 0; task < {self._count}; task++)"):
            self._source.emit(
                self._copy("task"),
                f"{kind} *const total = ({kind} *)args[{n}] - {view.offset};",
                "i64 i = 0;",
                f"for (; i <= {self._size} - LANES; i += LANES)",
                f"    *({kind}m *)(total + i) {adds} *({kind}m *)(copy + i);",
                f"for (; i < {self._size}; i++) total[i] {adds} copy[i];",
            )
