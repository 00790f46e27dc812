"""Puts ops off, and runs them as one program when someone needs a value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from pullback._base.mode import switched
from pullback._compiler.algebra.lowering import refusal
from pullback._graph.node import Pending
from pullback._graph.tensor import Tensor
from pullback._graph.tracer import Tracer
from pullback._program.calls import Argument, find_call, may_vary
from pullback._program.flow import Loop
from pullback._program.program import Program
from pullback._program.staging import Staging, Symbol, barrier, fill_in
from pullback._registry.types import NUMBER, type_of

if TYPE_CHECKING:
    from pullback._graph.op import Op, Settings
    from pullback._graph.operands import Operand
    from pullback._registry.backend import Array, Device

Run: TypeAlias = Callable[[Program, list[Any]], Sequence["Array"]]

MAX_OPS = 20_000  # so that a long loop neither holds all its inputs nor makes one vast program


class LazyTracer(Staging):
    """After `MAX_OPS` ops in a row on fewer than `large` elements, such ops run at once."""

    def __init__(self, parent: Tracer | None, run: Run, large: int) -> None:
        super().__init__(parent)
        self._run, self._large, self._is_passing = run, large, False
        self.unfused: dict[str, str] = {}
        """Why each op that ran at once did so."""
        self.passed_ops = 0
        """How many ran at once because they were small."""
        self.looped_ops = 0
        """How many ops the steps of its scans have. They cost next to nothing."""

    def _restart(self) -> None:
        super()._restart()
        self._inputs: list[Any] = []
        self._given: dict[object, int] = {}  # by an array's id, or by a float in a tuple

    def apply(self, op: Op, operands: list[Operand], settings: Settings, device: Device) -> Any:
        if self.is_closed:
            return self.parent.apply(op, operands, settings, device)
        if len(self.builder.equations) > MAX_OPS:
            calls = {equation.call for equation in self.builder.equations}
            self._is_passing = all(self._is_small(call.op, call.args) for call in calls)
            self.flush()
        if self._is_passing:
            if self._is_small(op, [x._value for x in operands if type(x) is Tensor]):
                self.passed_ops += 1
                return self.parent.apply(op, operands, settings, device)
            self._is_passing = False
        builder, is_waiting = self.builder, False
        args: list[Argument] = []
        inputs = []
        for x in operands:
            if type(x) is Tensor:
                value: Any = x._value
                if type(value) is Symbol and value.builder is builder:
                    number, is_waiting = value.number, True
                else:
                    number = self._array(x)
            elif may_vary(x, op, operands):
                number = self._float(float(x))  # type: ignore[arg-type]
            else:
                args.append(x)  # type: ignore[arg-type]
                continue
            inputs.append(number)
            args.append(builder.types[number])
        if op._passes_on and is_waiting:
            count = settings.get("count")
            return self.record(
                op, operands, settings, device, tuple(inputs[:count]) if count else inputs[0]
            )
        if op.view and not is_waiting and op is not barrier:
            return self.parent.apply(op, operands, settings, device)
        call = find_call(op, args, settings, device)
        if (call.refusal != "" and refusal(call)) or call.may_fail:
            if is_waiting:
                self.flush()
            if op._holds_program and isinstance(loop := settings["body"], Loop):
                self.looped_ops += settings.get("length", 0) * len(loop.step.equations)
            self.unfused[op.name] = call.refusal or "its error must not be put off"
            return self.parent.apply(op, operands, settings, device)
        outputs = builder.add(call, inputs, False)
        return self.record(op, operands, settings, device, outputs if call.several else outputs[0])

    def _is_small(self, op: Op, operands: Sequence[object]) -> bool:
        worked_on = operands[1:] if op._overwrites else () if op.view else operands
        is_loop = op._holds_program
        return not is_loop and all(getattr(x, "size", 1) < self._large for x in worked_on)

    def _array(self, tensor: Tensor) -> int:
        self.parent.use(tensor)
        if isinstance(tensor._value, Pending):
            fill_in(tensor)
        value = tensor._value
        if (number := self._given.get(id(value))) is None:
            number = self._given[id(value)] = self.builder.input(type_of(value, tensor._device))
            self._inputs.append(value)
        return number

    def _float(self, value: float) -> int:
        if (number := self._given.get((value,))) is None:
            number = self._given[value,] = self.builder.input(NUMBER)
            self._inputs.append(value)
        return number

    def _now(self, tensor: Tensor) -> Tensor:
        if self.owns(tensor._value):
            self.flush()
        fill_in(tensor)
        return tensor

    def read(self, tensor: Tensor) -> Array:
        return self.parent.read(self._now(tensor))

    def show(self, tensor: Tensor) -> Array:
        return self.parent.show(self._now(tensor))

    def flush(self, results: Iterable[object] = ()) -> None:
        def compute(wanted: list[int]) -> Sequence[Array]:
            with switched(tracer=None):
                return self._run(self.builder.program(wanted), self._inputs) if wanted else ()

        self.materialise(compute, results)

    def close(self, results: Iterable[object]) -> None:
        self.is_closed = True
        self.flush(results)
        self.dropped.clear()
