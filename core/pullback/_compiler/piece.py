"""A fusable part of a program, on one device, compiled for each layout that its inputs come in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from pullback._base.annotations import HostArray
from pullback._compiler.algebra import lowering
from pullback._compiler.algebra.complexes import as_pairs, from_pairs, input_of, paired, paired_type
from pullback._compiler.algebra.expr import Builder, DType, Expr, Graph, RunTimeFloat, Shape
from pullback._compiler.algebra.rewrite import rewrite
from pullback._compiler.loops.arena import allocate
from pullback._compiler.loops.bodies import plan_nested
from pullback._compiler.loops.emit import Emitter
from pullback._compiler.loops.lower import lower
from pullback._compiler.loops.recompute import recompute
from pullback._compiler.loops.windows import Block, Window
from pullback._program.program import Equation, Program, evaluate
from pullback._registry.backend import Array
from pullback._registry.plugins import plugins
from pullback._registry.types import ArrayType
from pullback.compiler import Gather, Plan, Runner, Scatter, Within

Compile: TypeAlias = Callable[[Plan, Any], Runner | None]
"""Given a plan and its device, gives native code, or None to have the piece run op by op."""

MAX_LAYOUTS = 16


def ask_plugins(plan: Plan, device: Any) -> Runner | None:
    runner: Runner | None = plugins.hook.pullback_compile(plan=plan, backend=device.backend)
    return runner


def compilers_take(*instructions: type) -> bool:
    """Whether every plugin that may be offered a plan knows these instructions."""
    listed = {
        x.plugin_name: x.function() for x in plugins.hook.pullback_instructions.get_hookimpls()
    }
    compilers = plugins.hook.pullback_compile.get_hookimpls()
    return all({*instructions} <= {*(listed.get(x.plugin_name) or ())} for x in compilers)


class Piece:
    """It stands in an equation as a call does. Its inputs are arrays, and then Python floats."""

    constants, pure = (), True

    def __init__(self, program: Program, compile: Compile | None) -> None:
        self.program, self.device = program, program.equations[0].call.device
        self.results = tuple(program.types[n] for n in program.outputs)
        self.plans: list[Plan] = []
        """Those that a backend has compiled."""
        self._arrays = [like for like in program.input_types if not like.weak]
        self._compile = compile
        self._planned: dict[tuple[Shape, ...], Plan] = {}
        self._tables: list[HostArray] = []
        self._runners: dict[tuple[Any, ...], Runner] = {}

    def run(self, operands: list[Any]) -> Sequence[Array]:
        count = len(self._arrays)
        arrays, scalars = (
            (operands, ()) if count == len(operands) else (operands[:count], operands[count:])
        )
        layout = tuple([getattr(array, "strides", None) for array in arrays])
        runner = self._runners.get(layout)
        if runner is None:
            runner = self._runners[layout] = self._build(layout) or self._run_op_by_op
        return runner(arrays, scalars)

    def plan_ahead(self, operands: Sequence[Any]) -> Plan | None:
        """Plan a first run on arrays like these."""
        return self._plan_for([x.strides for x in operands[: len(self._arrays)]])

    def _plan_for(self, layout: Sequence[Any]) -> Plan | None:
        # One op alone gains nothing from fusion, and its kernel is ready now.
        if len(self.program.equations) == 1 or None in layout or len(self._runners) >= MAX_LAYOUTS:
            return None
        if any(x.call.indexes for x in self.program.equations) and not compilers_take(
            Gather, Scatter
        ):
            return None  # a plugin has come since the program was cut
        strides = []
        for like, steps in zip(self._arrays, layout, strict=True):
            size = paired_type(like).dtype.itemsize
            if any(step % size for step in steps):
                return None
            own = (s // size * (n > 1) for n, s in zip(like.shape, steps, strict=True))
            strides.append((*own, 1) if like.dtype.kind == "c" else (*own,))
        if (key := tuple(strides)) not in self._planned:
            self._planned[key] = self.plan(strides)
        return self._planned[key]

    def _build(self, layout: tuple[Any, ...]) -> Runner | None:
        if self._compile is None or (plan := self._plan_for(layout)) is None:
            return None
        runner = self._compile(plan, self.device)
        if runner is None:
            return None
        self.plans.append(plan)
        if any(like.dtype.kind == "c" for like in (*self._arrays, *self.results)):
            runner = _on_pairs(runner, [like.dtype for like in self.results])
        orders = [*map(axis_order, self.results)]
        turned = [(n, _inverse(order)) for n, order in enumerate(orders) if order != sorted(order)]
        has_flag = len(plan.outputs) > len(self.results)
        tables = [self.device.backend.from_host(x, self.device) for x in self._tables]
        if not turned and not has_flag and not tables:
            return runner

        def run(arrays: Sequence[Any], scalars: Sequence[float]) -> list[Any]:
            results = list(runner([*arrays, *tables], scalars))
            if has_flag and not results.pop():
                return self._run_op_by_op(arrays, scalars)
            for n, axes in turned:
                results[n] = results[n].transpose(axes)
            return results

        return run

    def plan(self, strides: Sequence[Shape]) -> Plan:
        """Run the passes, for inputs with these strides in elements, and 0 along an axis of 1."""
        build = Builder(len(self._arrays), self.device.backend.on_host)
        inputs: list[Any] = []
        windows = []
        for n, (like, steps) in enumerate(zip(self._arrays, strides, strict=True)):
            inputs.append(input_of(build, like, n))
            like = paired_type(like)
            windows.append(Window(Block(like.shape, like.dtype, "input", n), 0, like.shape, steps))
        scalar_count = len(self.program.inputs) - len(inputs)
        inputs += map(RunTimeFloat, range(scalar_count))
        results = evaluate(
            self.program, inputs, lambda step, operands: lowering.lower(build, step.call, operands)
        )
        pairs = zip(results, self.results, strict=True)
        outputs = [_in_order(build, paired(build, x), axis_order(like)) for x, like in pairs]
        if build.required:  # one more output says whether the others can be trusted
            outputs.append(build.all_required())
        self._tables = build.tables
        for x in build.tables:
            windows.append(Block(x.shape, x.dtype, "input", len(windows)).window())
        blocks = [Block(x.shape, x.dtype, "output", n) for n, x in enumerate(outputs)]
        graph = Graph(rewrite(outputs, masks=compilers_take(Gather, Within)))
        schedule = lower(graph, windows, blocks, plan_nested)
        recompute(schedule)
        arena_bytes, emitter = allocate(schedule.steps), Emitter()
        given, made = emitter.buffers([x.block for x in windows]), emitter.buffers(blocks)
        return Plan(
            self.device,
            given,
            made,
            scalar_count,
            arena_bytes,
            (*map(emitter.step, schedule.steps),),
        )

    @np.errstate(all="ignore")
    def _run_op_by_op(self, arrays: Sequence[Any], scalars: Sequence[float]) -> list[Any]:
        return evaluate(self.program, [*arrays, *scalars], Equation.run)


def _in_order(build: Builder, x: Expr, order: list[int]) -> Expr:
    """Transpose the first axes. That of a complex value's pairs stays last."""
    return build.transpose(x, (*order, *range(len(order), len(x.shape))))


def _on_pairs(runner: Runner, dtypes: list[DType]) -> Runner:
    """Have a runner, which knows only real dtypes, take and give complex arrays."""

    def run(arrays: Sequence[Any], scalars: Sequence[float]) -> list[Any]:
        results = runner([*map(as_pairs, arrays)], scalars)
        return [*map(from_pairs, results, dtypes), *results[len(dtypes) :]]

    return run


def axis_order(like: ArrayType) -> list[int]:
    strides = like.strides or (0,) * like.ndim
    steps = tuple(0 if n == 1 else stride for n, stride in zip(like.shape, strides, strict=True))
    return Window(Block(like.shape, like.dtype), 0, like.shape, steps).memory_order()


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
