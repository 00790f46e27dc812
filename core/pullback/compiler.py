"""The plans that `pb.jit` asks a backend to compile.

The core optimises a traced program, cuts it at the ops that cannot fuse, and offers each piece to
the hook `pullback_compile(plan, backend)` as a `Plan`: loops and matrix products on strided views.
The hook returns a `Runner`, or None to have the piece run op by op on the ordinary kernels.

A plan holds no opaque call, so it can run as one native call or one CUDA graph, and every address
that it uses is in bounds. No step is empty. Its dtypes are float32, float64, the integers, and
bool, which is one byte that holds 0 or 1. Its loops have `Gather`, `Scatter` and `Within` only if
every plugin that has this hook lists them in `pullback_instructions`.

A whole `pb.scan` or `pb.while_loop` is offered to `pullback_compile_scan(scan, backend)` as a
`Scan`. Its `Body` may have any instruction, and three more kinds of step. The hook returns a
`ScanRunner`, or None to have each step run from Python, as plans and kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from pullback._base.locking import cached_property

__all__ = [
    "MAX_KEPT_ROW", "Apply", "Body", "Branch", "Buffer", "Constant", "Gather", "Instruction",
    "Load", "Loop", "Matmul", "Pass", "Plan", "Reduce", "Repeat", "Require", "RowReduce", "Runner",
    "Scalar", "Scan", "ScanRunner", "Scatter", "Step", "Store", "Subscript", "View",
    "Within", "arguments",
]  # fmt: skip

MAX_KEPT_ROW = 4096
"""The longest row of a loop that has more than one pass over it."""

_Reduction: TypeAlias = Literal["sum", "prod", "max", "min"]

Runner: TypeAlias = Callable[[Sequence[Any], Sequence[float]], Sequence[Any]]
"""`run(inputs, scalars)` gives a new C-contiguous array for each of `Plan.outputs`.

`inputs` are the backend's arrays, aligned, with the dtypes and strides that the plan was made for:
the core has checked that. They may be read-only and may overlap. Several threads may call one
runner at once, so the arena belongs to the call.
"""


@dataclass(frozen=True, slots=True)
class Buffer:
    """A block of memory. Only "output" and "temp" buffers are written, and either may be read."""

    kind: Literal["input", "output", "temp", "previous"]
    """Only the body of a `Scan` has the last."""
    place: int
    """The position among the inputs or the outputs, or a temp's byte offset in the arena."""
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class View:
    """Element `i` is at `offset + dot(i, strides)` from the buffer's data pointer.

    Both count elements, not bytes, and either may be zero or negative.
    """

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


# Instructions name values by their position in `Loop.body`, and memory by its position in
# `Loop.views`. So a body mentions no address, and loops that do the same work have equal bodies.


@dataclass(frozen=True, slots=True)
class Load:
    """The element of `loop.views[view]` at this point."""

    view: int
    dtype: np.dtype[Any]


@dataclass(frozen=True, slots=True)
class Constant:
    """A number, stored as the bytes of `dtype` so that -0.0 and NaN compare as themselves."""

    data: bytes
    dtype: np.dtype[Any]

    @property
    def value(self) -> bool | int | float:
        """The number itself."""
        value: bool | int | float = np.frombuffer(self.data, self.dtype).item()
        return value


@dataclass(frozen=True, slots=True)
class Scalar:
    """The run-time number `scalars[loop.scalars[slot]]`, a double, rounded to `dtype`."""

    slot: int
    dtype: np.dtype[Any]


@dataclass(frozen=True, slots=True)
class Apply:
    """`expression.format(*names of args)`, converted to `dtype`: valid as C and as CUDA C++.

    The arguments already have the types that the op computes in. An expression calls <math.h>
    by the names of the double functions (`tanh`), and means the version for its arguments' type.
    Each result is rounded: no fast-math and no contraction to fused multiply-adds, because a cheap
    value may be computed in two loops and must be equal in both. Integers wrap.
    """

    name: str
    """NumPy's name for the ufunc, "where", "expit", "erf", "erfc" or "cast"."""
    expression: str
    args: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True, slots=True)
class RowReduce:
    """The reduction of a value over the loop's last axis, as a value for later instructions.

    Here and in `Reduce`, the argument has the result's dtype, "max" and "min" propagate NaN, a
    sum starts from +0, and a float32 sum must be as accurate as NumPy's pairwise one.
    """

    op: _Reduction
    arg: int
    dtype: np.dtype[Any]


@dataclass(frozen=True, slots=True)
class Store:
    """Write a value of the view's dtype. If the view's last stride is 0, write once per row."""

    view: int
    arg: int


@dataclass(frozen=True, slots=True)
class Reduce:
    """Overwrite a view with the reduction of a value over every point of the loop.

    With `columns`, the last axis is kept: the view's strides are 0 on all the others. Without,
    they are all 0. Nothing else in the loop touches the view.
    """

    op: _Reduction
    view: int
    arg: int
    columns: bool


@dataclass(frozen=True, slots=True)
class Within:
    """Whether `start <= dot(point, strides) < stop`. The last stride is 0 or 1, and none is less.

    It has the same value at most points, and differs near the edges of a stencil.
    """

    strides: tuple[int, ...]
    start: int
    stop: int
    dtype: np.dtype[Any]


class Subscript(NamedTuple):
    """Moves an address by `stride` elements for each unit of the integer value `arg`."""

    arg: int
    stride: int


@dataclass(frozen=True, slots=True)
class Gather:
    """The view's element at this point, moved by the subscripts. Nothing in the loop writes it.

    Unless each of the bools `masks` is true, the value is 0 and the address must not be read.
    """

    view: int
    subscripts: tuple[Subscript, ...]
    masks: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True, slots=True)
class Scatter:
    """Write or add a value to the view's element at this point, moved by the subscripts.

    Several points may name one element. Sums may come in any order, also those of several
    instructions. Of plain writes, the last in C order stays. Nothing else in the loop touches what
    it may write. On a device other than the host, it only adds floats.
    """

    view: int
    subscripts: tuple[Subscript, ...]
    arg: int
    accumulate: bool


Instruction: TypeAlias = (
    Load | Constant | Scalar | Apply | RowReduce | Store | Reduce | Within | Gather | Scatter
)
"""One line of a loop's body. It names a value by the position of the line that made it."""


class Pass(NamedTuple):
    """Positions in a body: those to run `once` per row, and then those to run for `each` element.

    A `RowReduce` is in `each`, and its value is ready when the pass ends. `kept` lists the
    values of `each` that later passes read: keep them in a row of scratch, or compute them again.
    `restored` lists the values that `each` reads from those that earlier passes kept.
    """

    once: tuple[int, ...]
    each: tuple[int, ...]
    kept: tuple[int, ...]
    restored: tuple[int, ...]


@dataclass(frozen=True)
class Loop:
    """Run `body` at every point of `shape`, which has at least one axis. The last is the row.

    Points are independent but for reductions and scatters. Other memory that the loop writes is
    written once, and is read by it only at the same point, before the write, and only in a loop
    with no `RowReduce`.
    """

    shape: tuple[int, ...]
    views: tuple[View, ...]
    """Each has the loop's shape."""
    scalars: tuple[int, ...]
    """Positions among the runner's scalars."""
    body: tuple[Instruction, ...]

    @cached_property
    def dtypes(self) -> tuple[np.dtype[Any], ...]:
        """The dtype of the value that each instruction makes or writes."""
        return tuple(
            self.views[step.view].buffer.dtype
            if isinstance(step, Store | Reduce | Scatter)
            else step.dtype
            for step in self.body
        )

    @cached_property
    def signature(self) -> tuple[object, ...]:
        """Equal for loops that one function can run, given each one's pointers and scalars."""
        firsts: dict[Buffer, View] = {}
        places: list[object] = []  # of the writes, which a kernel may make together
        for step in self.body:
            if isinstance(step, Store | Scatter):
                first = firsts.setdefault((view := self.views[step.view]).buffer, view)
                places += [*firsts].index(view.buffer), view.offset - first.offset
                places += (view.offset, view.buffer.shape) * isinstance(step, Scatter)
        layouts = tuple((v.buffer.dtype, v.strides) for v in self.views)
        return self.shape, layouts, self.body, tuple(places)

    @cached_property
    def passes(self) -> tuple[Pass, ...]:
        """The body in the order to run it on one row. The last pass may have an empty `each`."""
        ready: list[int] = []  # the first pass that may use each value
        varies: list[bool] = []
        for step in self.body:
            args = arguments(step)
            ready.append(max((ready[a] for a in args), default=0) + isinstance(step, RowReduce))
            follows = isinstance(step, Apply | Gather) and any(varies[a] for a in args)
            if isinstance(step, Load | Store | Gather):
                varies.append(follows or self.views[step.view].strides[-1] != 0)
            elif isinstance(step, Within):
                varies.append(step.strides[-1] != 0)
            else:
                varies.append(follows or isinstance(step, Scatter))
        runs = [n - isinstance(step, RowReduce) for n, step in zip(ready, self.body, strict=True)]
        count = max(runs) + 1
        once: list[list[int]] = [[] for _ in range(count)]
        each: list[list[int]] = [[] for _ in range(count)]
        kept: list[set[int]] = [set() for _ in range(count)]
        restored: list[set[int]] = [set() for _ in range(count)]
        for i, step in enumerate(self.body):
            (each if varies[i] or isinstance(step, RowReduce | Reduce) else once)[runs[i]].append(i)
            for a in arguments(step):
                if varies[a] and runs[a] < runs[i]:
                    kept[runs[a]].add(a)
                    restored[runs[i]].add(a)
        return tuple(
            Pass(*(tuple(sorted(part[n])) for part in (once, each, kept, restored)))
            for n in range(count)
        )


@dataclass(frozen=True, slots=True)
class Matmul:
    """`out = a @ b`, or with `accumulate`, `out += a @ b`, all in float32 or all in float64.

    The three views have the same leading axes; a broadcast one has stride 0. The last two strides
    suit BLAS, even along axes of length 1: they are `(ld, 1)` with `ld >= columns`, or, for `a`
    and `b` only, `(1, ld)` with `ld >= rows`. Lengths and `ld` fit in 32 bits. `out` overlaps
    neither operand.
    """

    a: View
    b: View
    out: View
    accumulate: bool = False


@dataclass(frozen=True, slots=True)
class Plan:
    """Steps to run in order. Temps share one arena, at offsets that are multiples of 64 bytes."""

    device: str
    """Its name, such as "cuda:0"."""
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    scalar_count: int
    arena_bytes: int
    steps: tuple[Loop | Matmul, ...]


@dataclass(frozen=True, slots=True)
class Require:
    """Fail the run unless this one bool is true."""

    condition: View


@dataclass(frozen=True, slots=True)
class Repeat:
    """Run a `Scan` inside another. Each view gives the address of one of its body's buffers."""

    scan: Scan
    count: int
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    arena: View


@dataclass(frozen=True, slots=True)
class Branch:
    """Run one of two bodies. Each view gives the address of one of their buffers."""

    condition: View
    if_true: Body
    if_false: Body
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    arena: View


Step: TypeAlias = Loop | Matmul | Require | Repeat | Branch
"""One of the steps of a `Body`."""


@dataclass(frozen=True, slots=True, eq=False)
class Body:
    """One turn of a loop, or one branch: steps to run in order. It has no run-time scalars.

    An output is C-contiguous and overlaps no other buffer. It may hold a value on entry, which the
    steps read or update. Temps that have different places do not overlap.
    """

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    arena_bytes: int
    steps: tuple[Step, ...]
    previous: tuple[Buffer, ...] = ()
    """Each holds what the last turn left in the output of its `place`, which is written anew."""


@dataclass(frozen=True, slots=True)
class Scan:
    """A body that runs `count` times, or with `until`, while its first output is true.

    The first `carried` outputs stay where they are, so each turn finds what the last one left.
    In turn `i`, each other output is row `i` of a C-contiguous stack, and each input lies `i`
    times its stride further on. With `reverse`, `i` counts down from `count - 1`.
    """

    body: Body
    carried: int
    strides: tuple[int, ...]
    reverse: bool
    until: bool
    spares: tuple[int, ...] = ()
    """For each of `Body.previous`, the place in the arena of memory that can take turns with it."""


ScanRunner: TypeAlias = Callable[[Sequence[Any], Sequence[Any], int], Sequence[Any] | None]
"""`run(start, inputs, count)` gives new arrays for the carried values and the stacks.

`start` has the first carried values, in any layout, and must stay as it is. `inputs` are as for a
`Runner`. It gives None if the run fails, and should let Ctrl-C stop a long one.
"""


def arguments(step: Instruction) -> tuple[int, ...]:
    """Give the positions of the values that an instruction reads."""
    if isinstance(step, Apply):
        return step.args
    if isinstance(step, Gather | Scatter):
        others = step.masks if isinstance(step, Gather) else (step.arg,)
        return *(x.arg for x in step.subscripts), *others
    return (step.arg,) if isinstance(step, RowReduce | Store | Reduce) else ()
