"""Finding out which ops a case applies, in its value and in its derivatives."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback._base.mode import get_mode, switched
from pullback._base.trees import flatten
from pullback._graph.op import Op
from pullback._graph.tensor import Tensor, is_tracked
from pullback._graph.tracer import Tracer
from pullback._registry.backend import Device
from pullback.errors import MissingRuleError
from pullback.testing._comparing import assert_same, is_floating, on_host
from pullback.testing._gradients import pulled_back, random_like
from pullback.testing._trial import Trial, input_name, tensors


@dataclasses.dataclass
class Application:
    """One call of an op, which can be made again on other values."""

    op: Op
    inputs: list[Any]
    """NumPy arrays, and Python scalars."""
    settings: dict[str, Any]
    device: Device
    """Where the inputs were."""
    tracked: list[int]
    """The positions of the inputs that were being differentiated."""
    depth: int
    """0 in the case's own value, 1 in its first derivative, and so on."""
    has_floating_output: bool = False

    @property
    def types(self) -> tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]:
        return tuple((np.shape(x), np.result_type(x)) for x in self.inputs)

    def operands(self, inputs: Sequence[Any]) -> list[Any]:
        return [
            pb.tensor(x, device=self.device) if isinstance(x, np.ndarray | np.generic) else x
            for x in inputs
        ]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Apply the op, and see that it leaves its inputs alone."""
        operands = self.operands(inputs)
        with pb.device(self.device), np.errstate(all="ignore"):
            outputs = on_host(self.op.apply(*operands, **self.settings))
        for i, (after, before) in enumerate(zip(operands, inputs, strict=True)):
            what = f"{self.op.name}: its kernel (order 0) wrote to {input_name(self.op, i)}"
            assert_same(after, before, 0, what)
        return outputs


class _Recorder(Tracer):
    def __init__(self, found: list[Application], depth: int) -> None:
        super().__init__(None)
        self._found, self._depth = found, depth

    def apply(self, op: Op, operands: list[Any], settings: dict[str, Any], device: Device) -> Any:
        arrays = {i: x for i, x in enumerate(operands) if isinstance(x, Tensor)}
        inputs = [
            np.array(x._device.backend.to_host(self.read(x))) if i in arrays else x
            for i, x in enumerate(operands)
        ]
        tracked = [i for i, x in arrays.items() if is_tracked(x) and get_mode().recording]
        place = next((x._device for x in arrays.values()), device)
        application = Application(op, inputs, settings, place, tracked, self._depth)
        self._found.append(application)  # first, so that an op which raises is known too
        result = super().apply(op, operands, settings, device)
        application.has_floating_output = any(map(is_floating, flatten(result)[0]))
        return result


@dataclasses.dataclass
class Recording:
    """What happened when a case was differentiated, order by order."""

    applications: list[Application] = dataclasses.field(default_factory=list)
    has_value: bool = False
    order: int = 0
    """The highest order that reverse mode gave."""
    limit: Exception | None = None
    """The clear refusal of some derivative, as by a rule on raw arrays."""
    error: Exception | None = None
    """Anything else that was raised."""

    def depths(self) -> dict[Op, int]:
        """Give the lowest order of derivative that applied each op."""
        return {a.op: a.depth for a in sorted(self.applications, key=lambda a: -a.depth)}

    @contextlib.contextmanager
    def at(self, depth: int) -> Iterator[None]:
        with switched(tracer=_Recorder(self.applications, depth)):
            yield


def record(trial: Trial, order: int, *, forward_mode: bool = True) -> Recording:
    """Run the case on the default device, and take its derivatives up to `order`."""
    recording, rng = Recording(), np.random.default_rng(0)
    try:
        inputs = tensors(trial.draw())
        f, points = trial.at(inputs)
        with recording.at(0):
            outputs = f(*points)
        recording.has_value = True
        for depth in range(1, order + 1 if points and outputs else 0):
            heads = [random_like(rng, y) for y in outputs]
            directions = [random_like(rng, x) for x in points]
            below, f = f, pulled_back(f, len(points))
            with recording.at(depth):
                outputs = f(*points, *heads)
                recording.order = depth
                try:
                    if forward_mode:
                        pb.jvp(below, tuple(points), tuple(directions))
                except pb.errors.RuleError as error:
                    if not isinstance(error, MissingRuleError):
                        raise
                    recording.limit = error
            points = points + heads
    except Exception as error:
        # With no first derivative at all, a function whose inputs are differentiated is at fault.
        if isinstance(error, MissingRuleError) and recording.order:
            recording.limit = error
        else:
            recording.error = error
    return recording
