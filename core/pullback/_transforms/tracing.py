"""`extend.trace` and `extend.rewrite`: a function as a `Program`, for tools."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from pullback._base.mode import get_mode, switched
from pullback._base.trees import Structure, flatten
from pullback._graph.operands import common_device, convert, device_of
from pullback._graph.tensor import Tensor, Weak, as_array, handle, is_tracked
from pullback._program.guards import signature_of
from pullback._program.program import Equation, Program
from pullback._program.program import evaluate as evaluate_unchecked
from pullback._program.tracing import MustRunEagerly, Tracing
from pullback._registry import devices
from pullback._registry.types import in_words
from pullback._transforms.arguments import check_callable
from pullback._transforms.transformed import transformed
from pullback.errors import TrackingError

V = TypeVar("V")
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
        self.program._untracked = frozenset(
            n for n, x in enumerate(tracing.inputs) if not is_tracked(x)
        )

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
            outputs = [*map(handle, _evaluate(trace.program, strong, apply)[: len(trace.outputs)])]
        trace.finish_outputs(outputs)
        trace.commit([*inputs, *outputs])
        for given, leaf in zip(flatten([args, kwargs], subclasses=False)[0], leaves, strict=True):
            if given is not leaf and leaf._version:  # an array that the function wrote
                given[...] = leaf.native() if device_of(given) else leaf.numpy()
        return trace.result(leaves, [*inputs, *outputs])


def _evaluate(program: Program, inputs: Iterable[V], apply: Callable[..., Sequence[V]]) -> list[V]:
    def checked(equation: Equation, operands: list[Any]) -> Sequence[V]:
        results = apply(equation, operands)
        if not isinstance(results, tuple | list) or len(results) != len(equation.outputs):
            raise TypeError(
                f"apply must return a sequence of {len(equation.outputs)} for {equation.op.name}, "
                f"and returned a {type(results).__name__}. Put one result in a list."
            )
        is_own = apply is Equation.apply and equation.call.is_checked
        return equation.call.checked(results) if is_own else results

    return evaluate_unchecked(program, inputs, checked)


def evaluate(
    program: Program,
    inputs: Iterable[V],
    apply: Callable[[Equation, list[Any]], Sequence[V]] = Equation.apply,  # type: ignore[assignment]
) -> list[V]:
    """Give the program's outputs. Each value is let go after its last use.

    Args:
        inputs: Tensors like those of the trace, or whatever `apply` computes with.
        apply: `apply(equation, operands)` gives a sequence of the equation's results. The
            operands are those of the op, with the constant Python numbers in their places.
    """
    given = list(inputs)
    if len(given) != len(program.inputs):
        raise ValueError(f"the program takes {len(program.inputs)} inputs, not {len(given)}")
    for n, (x, like) in enumerate(zip(given, program.input_types, strict=True)):
        if isinstance(x, Tensor) and (x.shape, x.dtype) != (like.shape, like.dtype):
            raise ValueError(
                f"input {n} of the program is {like}, not {in_words(x.dtype, x.shape)}"
            )
        if (
            isinstance(x, Tensor)
            and is_tracked(x)
            and get_mode().recording
            and n in program._untracked
        ):
            raise TrackingError(
                f"input {n} was not tracked in the trace, so the program would drop its gradient. "
                "Trace with a tensor that has requires_grad=True, or use extend.rewrite."
            )
    return _evaluate(program, given, apply)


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
