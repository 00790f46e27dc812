"""Keeping a user's forward from corrupting the graph, or from hiding a gradient from it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from pullback._base.mode import get_mode, switched
from pullback._graph import dispatch
from pullback._graph.node import next_serial
from pullback._graph.ownership import holders
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, wrap
from pullback._graph.tracer import Tracer
from pullback._registry.backend import AnyBackend
from pullback.errors import RuleError

if TYPE_CHECKING:
    from pullback._graph.op import Op, Settings
    from pullback._graph.operands import Operand
    from pullback._registry.backend import Array, Backend, Device, Kernel


def hidden_input(op: Op, how: str) -> RuleError:
    return RuleError(
        f"{op.name}: its forward uses a tracked or mapped tensor through {how}, where no rule can "
        "give it a gradient. Pass the tensor as an input of the op, or detach() it."
    )


def is_live(tensor: Tensor, recording: bool) -> bool:
    """Whether using the tensor's bare value would lose a gradient or a batch."""
    node = tensor._node
    return node is not None and bool(node.levels or (recording and node.tracked))


def freeze_setting(op: Op, name: str, value: Any) -> Any:
    """Copy what is mutable in a setting: the rule reads it long after the call."""
    if isinstance(value, Tensor):
        if is_live(value, get_mode().recording):
            raise hidden_input(op, f"the setting {name!r}")
        return value.native()
    if type(value) in (list, tuple):
        return type(value)(freeze_setting(op, name, item) for item in value)
    if type(value) is dict:
        return {key: freeze_setting(op, name, item) for key, item in value.items()}
    if isinstance(value, set) or hasattr(type(value), "__dlpack__"):
        return value.copy() if hasattr(value, "copy") else value
    return value


class ClosureGuard(Tracer):
    """Runs while a user's forward does, and stops it from using a tracked tensor on the side.

    To the tracers outside, a forward is one op. So the stack starts anew here.
    """

    needs_every_op = False

    def __init__(self, op: Op) -> None:
        super().__init__(None)
        mode = get_mode()
        self._op, self._outside, self._recording = op, mode.tracer, mode.recording
        self._floor = next_serial()  # the forward may differentiate what it makes itself

    def apply(self, op: Op, operands: list[Operand], settings: Settings, device: Device) -> Any:
        for operand in operands:
            if type(operand) is Tensor:
                self.use(operand)
        return super().apply(op, operands, settings, device)

    def use(self, tensor: Tensor) -> None:
        node = tensor._node
        if node is not None and node.serial < self._floor and is_live(tensor, self._recording):
            raise hidden_input(self._op, "a closure")

    def read(self, tensor: Tensor) -> Array:
        self.use(tensor)
        return super().read(tensor)

    def detach(self, tensor: Tensor) -> Tensor | None:
        """This is the way for a forward to use a captured variable."""
        with switched(tracer=None):
            plain = tensor._plain()
            if (node := plain._node) is None or node.levels or node.serial > self._floor:
                return None
            return wrap(dispatch.concrete(plain), None, plain._device)

    def rebind(self, tensor: Tensor, new: Tensor) -> None:
        self.rebound_by_kernel(tensor)
        super().rebind(tensor, new)

    def rebound_by_kernel(self, tensor: Tensor) -> None:
        if self._outside is not None:
            self._outside.rebound_by_kernel(tensor)


def without_closures(op: Op, kernel: Kernel) -> Kernel:
    """Wrap a pure kernel, which is trusted with its inputs, so that it uses no tracked tensor."""

    def run(*arrays: Any, **settings: Any) -> Any:
        with switched(recording=False, tracer=ClosureGuard(op), watch=None, scopes=()):
            result = kernel(*arrays, **settings)
            return tuple(map(_raw, result)) if isinstance(result, tuple) else _raw(result)

    return run


def _raw(output: object) -> Any:
    return output.native() if isinstance(output, Tensor) else output


def guarded(op: Op, kernel: Kernel, backend: Backend) -> Kernel:
    """Wrap a kernel so that it changes no input, shares no output and uses no tracked tensor."""

    def run(*arrays: Any, **settings: Any) -> Any:
        with switched(recording=False, tracer=ClosureGuard(op), watch=None, scopes=()):
            try:
                result = kernel(
                    *[a if type(a) in PYTHON_SCALARS else backend.protect(a) for a in arrays],
                    **settings,
                )
            except ValueError as error:
                if "read-only" in str(error):
                    error.add_note(
                        f"{op.name}: a forward may not change its inputs. Copy them first."
                    )
                raise
            several = isinstance(result, tuple | list)
            outputs = list(result) if several else [result]
            del result
            for i in range(len(outputs)):
                outputs[i] = _as_array(op, outputs[i], backend, arrays)
                if holders(outputs[i]) > 1 or not backend.owns(outputs[i]):
                    outputs[i] = backend.copy(outputs[i])  # such as a buffer that it will refill
        return tuple(outputs) if several else outputs[0]

    return run


def _as_array(op: Op, output: object, backend: AnyBackend, inputs: tuple[Any, ...]) -> Array:
    output = _raw(output)
    if getattr(getattr(output, "dtype", None), "kind", "f") not in "biufc":
        raise RuleError(f"{op.name}: its forward returned dtype {output.dtype}, and not numbers.")
    if backend.is_array(output):
        return output  # type: ignore[no-any-return]
    if type(output) in PYTHON_SCALARS or isinstance(output, np.ndarray | np.generic):
        beside = next((array for array in inputs if backend.is_array(array)), None)
        device = backend.devices()[0] if beside is None else backend.device_of(beside)
        return backend.from_host(np.asarray(output), device)
    raise RuleError(
        f"{op.name}: its forward returned a {type(output).__name__}. It must return an array of "
        f"backend {backend.name!r}, or a tuple of them."
    )
