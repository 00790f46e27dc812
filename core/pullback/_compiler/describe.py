"""Plans and executables in words, for `explain`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from pullback._compiler.algebra.lowering import refusal
from pullback._compiler.executable import Executable
from pullback._compiler.merging import Merged
from pullback._compiler.native import NativeLoop, native_loop
from pullback._compiler.partition import is_free
from pullback._compiler.piece import Piece
from pullback._program import flow
from pullback._program.program import Equation, Program
from pullback._registry.types import in_words
from pullback.compiler import (
    Apply,
    Body,
    Branch,
    Gather,
    Load,
    Loop,
    Matmul,
    Plan,
    Reduce,
    Repeat,
    RowReduce,
    Scatter,
    Store,
)


def unfused(name: str, reason: str) -> str:
    return f"call {name}: not fused, because {reason}"


def describe(executable: Executable) -> Iterator[str]:
    return _describe_steps(executable.steps)


def _describe_steps(steps: Program) -> Iterator[str]:
    for step in steps.equations:
        if isinstance(step.call, Merged):
            if scans := step.call.native.scans:
                yield "one native call:"
                yield from _describe_body(scans[-1].body)
            else:
                yield from _describe_steps(step.call.steps)
            continue
        if not isinstance(piece := step.call, Piece):
            if isinstance(loop := flow.flow_of(step), flow.Loop):
                yield from _describe_loop(step.op.name, native_loop(loop))
            else:
                yield unfused(step.op.name, refusal(step.call) or _why_spared(step))
            continue
        names = [equation.op.name for equation in piece.program.equations]
        if piece.plans:
            yield f"plan on {piece.device}: {len(names)} ops in {summarise(piece.plans[-1])}"
            yield from ("  " + line for line in describe_plan(piece.plans[-1]))
        elif len(names) == 1:
            yield unfused(names[0], "it has no fusable neighbour")
        else:
            yield unfused(_tally(names), f"no code was generated for them on {piece.device}")


def _why_spared(step: Equation) -> str:
    if is_free(step):
        return "it moves no data"
    return "its kernel writes in place" if step.op._overwrites else "its kernel checks its operands"


def _describe_loop(name: str, loop: NativeLoop) -> Iterator[str]:
    if loop.refusal:
        yield f"call {name}: its steps run from Python, because {loop.refusal}"
    elif loop.scans:
        yield f"call {name}: one native loop"
        yield from _describe_body(loop.scans[-1].body)
    else:
        yield f"call {name}: it will be compiled once it has run long enough"


def _describe_body(body: Body) -> Iterator[str]:
    for step in body.steps:
        if isinstance(step, Repeat):
            yield "  while" if step.scan.until else f"  {step.count} times"
            yield from ("  " + line for line in _describe_body(step.scan.body))
        elif isinstance(step, Branch):
            for word, branch in ("if", step.if_true), ("else", step.if_false):
                yield f"  {word}"
                yield from ("  " + line for line in _describe_body(branch))
        elif isinstance(step, Loop | Matmul):
            yield "  " + _describe_step(step)
        else:
            yield "  " + type(step).__name__.lower()


def summarise(plan: Plan) -> str:
    loops = [step for step in plan.steps if isinstance(step, Loop)]
    return (
        f"{len(loops)} loops ({len({loop.signature for loop in loops})} distinct kernels) and "
        f"{len(plan.steps) - len(loops)} matrix products, {plan.arena_bytes:,} bytes of scratch"
    )


def describe_plan(plan: Plan) -> Iterator[str]:
    """One line for each distinct step, in order of first use."""
    for line, count in Counter(map(_describe_step, plan.steps)).items():
        yield line if count == 1 else f"{line} ({count} times)"


def _describe_step(step: Loop | Matmul) -> str:
    if isinstance(step, Matmul):
        dtype = step.out.buffer.dtype
        return f"matmul {in_words(dtype, step.a.shape)} @ {in_words(dtype, step.b.shape)}"
    names = []
    for x in step.body:
        if isinstance(x, Apply):
            names.append(x.name)
        elif isinstance(x, Scatter) or (isinstance(x, Gather) and x.subscripts):
            names.append(type(x).__name__.lower())
        elif isinstance(x, RowReduce):
            names.append(f"row {x.op}")
        elif isinstance(x, Reduce):
            names.append(f"column {x.op}" if x.columns else x.op)
    loads = sum(isinstance(x, Load | Gather) for x in step.body)
    stores = sum(isinstance(x, Store | Reduce | Scatter) for x in step.body)
    return f"loop {list(step.shape)}, {loads} in, {stores} out: {_tally(names) or 'copy'}"


def _tally(names: list[str]) -> str:
    return ", ".join(name if n == 1 else f"{n} {name}" for name, n in Counter(names).items())
