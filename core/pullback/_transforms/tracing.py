"""`extend.trace` and `extend.rewrite`: a function as a `Program`, for tools."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pullback._base.mode import get_mode, switched
from pullback._base.trees import Structure, flatten
from pullback._graph.operands import common_device, convert, device_of
from pullback._graph.tensor import Tensor, Weak, as_array, handle
from pullback._program.guards import signature_of
from pullback._program.program import Equation, Program, evaluate
from pullback._program.tracing import MustRunEagerly, Tracing
from pullback._registry import devices
from pullback._transforms.arguments import check_callable
from pullback._transforms.transformed import transformed
from pullback.errors import TrackingError

Apply: TypeAlias = Callable[[Equation, list[Any]], Sequence[Tensor]]


def _flattened(
    args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[list[Any], Structure, object]:
    """Give the leaves, with tensors for arrays and floats, their structure and their signature."""
    leaves, structure = flatten([args, kwargs] if kwargs else args, subclasses=False)
    device = common_device([x for x in leaves if isinstance(x, Tensor)][:1], "trace")
    for n, leaf in enumerate(leaves):
        if not isinstance(leaf, Tensor) and hasattr(type(leaf), "__dlpack__"):
            leaves[n] = as_array(convert(leaf, device_of(leaf) or device))
    signature = get_mode().recording, signature_of(leaves, structure, devices.resolve(None))
    return leaves, structure, signature


class Traced:
    """A function's `program`, and how its arguments and result map onto it. `trace` makes one.

    Calling it evaluates the program, for arguments like those of the trace.
    """

    def __init__(
        self, f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        leaves, structure, self._signature = _flattened(args, kwargs)
        self._objects = [x for x in leaves if not isinstance(x, Tensor)]  # which it knows by id
        tracing = Tracing(f, leaves, structure, left_over=())
        try:
            tracing.run()
            reason = tracing.recorder.refusal or tracing.unsettled
        except MustRunEagerly as error:
            reason = str(error)
        finally:
            tracing.recorder.undo()
        if reason:
            name = getattr(f, "__name__", "the function")
            raise TrackingError(f"no program can stand for {name}, because {reason}")
        self._trace = tracing.trace

    @property
    def program(self) -> Program:
        """Its inputs are the arguments' tensors and floats, and then what the function captured.

        Its outputs are the result's tensors, and then the values that it writes.
        """
        return self._trace.program

    def inputs(self, /, *args: Any, **kwargs: Any) -> list[Tensor]:
        """Give the program's inputs for these arguments."""
        return [handle(x) for x in self._gather(args, kwargs)[1]]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(Equation.apply, args, kwargs)

    def _gather(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[list[Any], list[Tensor]]:
        leaves, _, signature = _flattened(args, kwargs)
        if signature != self._signature or (inputs := self._trace.gather(leaves)) is None:
            raise TrackingError(
                "these arguments, or the tensors that the function captured, differ from those of "
                "the trace in their structure, types or requires_grad. Trace it again."
            )
        return leaves, inputs

    def _run(self, apply: Apply, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trace, (leaves, inputs) = self._trace, self._gather(args, kwargs)
        strong = [handle(x) if type(x) is Weak else x._plain() for x in inputs]
        with switched(recording=True):  # each equation says whether it is recorded
            outputs = [*map(handle, evaluate(trace.program, strong, apply)[: len(trace.outputs)])]
        trace.dress(outputs)
        trace.commit([*inputs, *outputs])
        return trace.result(leaves, [*inputs, *outputs])


def trace(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Traced:
    """Run `f` on these arguments, and give its program. What it writes to tensors is undone.

    Arguments and results may be any containers, of any dtypes. An op with no shape rule really
    runs. Where `jit(pure=True)` would fall back, this is a `TrackingError` with the reason.
    """
    check_callable("extend.trace", f)
    return Traced(f, args, kwargs)


def rewrite(f: Callable[..., Any], apply: Apply) -> Callable[..., Any]:
    """Make a function that traces `f`, and has `apply(equation, operands)` stand for each op.

    `apply` returns a sequence of tensors, as `equation.apply(operands)` does. The new function
    nests with every transform, and under `jit(pure=True)` the rewriting is done once.
    """
    check_callable("extend.rewrite", f)

    def rewritten(*args: Any, **kwargs: Any) -> Any:
        return Traced(f, args, kwargs)._run(apply, args, kwargs)

    return transformed(rewritten, rewrite, f, apply)
