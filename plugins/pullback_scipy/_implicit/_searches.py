"""A search that SciPy runs as the user asked, and the derivatives of the point that it reports.

The value, the result, the warnings and the errors are SciPy's own. Only a derivative asks more:
it has `root` confirm that a regular solution is at that point, and then takes `root`'s rules.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback.extend import ArrayType
from pullback_scipy._callback import LatestResult, as_tensors
from pullback_scipy._checked import checked
from pullback_scipy._closures import ClosedFunction, Reordered
from pullback_scipy._common import Array, ConvergenceError, running, scipy
from pullback_scipy._implicit._functions import problem_of
from pullback_scipy._implicit._problem import usual_method
from pullback_scipy._implicit._solution import Nonlinear, Tensors, give_rules, implicit, solved
from pullback_scipy._packing import Packing

_NO_MESSAGE = "Under vmap and jit, only the numbers of a result are given."


@dataclasses.dataclass(frozen=True, eq=False)
class _Search:
    run: Callable[..., Mapping[str, Any]]
    functions: dict[str, tuple[Reordered, int]]
    """Each with the number of its inputs. These follow the op's other inputs."""
    fields: Mapping[str, ArrayType]
    device: str
    latest: LatestResult


@pb.op(name="scipy.search", fixed_shape=True)
def searched(*inputs: Array, search: _Search) -> tuple[Tensor, ...]:
    tensors = as_tensors(inputs, search.device)
    count = len(tensors) - sum(arity for _, arity in search.functions.values())
    starts, rest = tensors[:count], iter(tensors[count:])
    functions = {
        name: _on_arrays(closed, starts[0], [*itertools.islice(rest, arity)])
        for name, (closed, arity) in search.functions.items()
    }
    # No gradient passes through a search, so a branch may use a tensor that was not captured.
    with pb.device(search.device), pb.no_grad():
        result = search.run(*(x.numpy().copy()[()] for x in starts), **functions)
    search.latest.note(result)
    return tuple(
        pb.tensor(np.reshape(result[name], kind.shape), kind.dtype, search.device)
        for name, kind in search.fields.items()
    )


searched.backward(lambda g, inputs: (None,) * len(inputs))
searched.shape(lambda *inputs, search: [*search.fields.values()])


def _on_arrays(closed: Reordered, like: Tensor, inputs: Tensors) -> Callable[[Any], Any]:
    def call(x: Any) -> Any:
        point = pb.tensor(np.reshape(x, like.shape), like.dtype, like.device)
        return closed(point if like.ndim else point[()], *inputs).numpy().copy()[()]

    return call


def search(
    caller: str,
    run: Callable[..., Mapping[str, Any]],
    starts: Sequence[Tensor],
    functions: Mapping[str, Callable[..., Any] | None],
    args: tuple[Any, ...],
    fields: Mapping[str, ArrayType],
) -> tuple[dict[str, Tensor], Any]:
    """Call `run(*starts, **functions)` on NumPy's arrays, and give the fields of its result.

    That result follows them. Under `vmap` and `jit` it is made of those tensors.

    Args:
        functions: Each is called as `f(x, *args)`, with an `x` like the first of the starts.
    """
    example = starts[0] if starts[0].ndim else starts[0][()]
    closed, inputs = {}, []
    for name, f in functions.items():
        if f is not None:
            function = ClosedFunction(caller, lambda *xs, f=f: pb.asarray(f(*xs)), [example], args)
            inputs += (own := [*function.parameters, *function.data])
            closed[name] = function.closed, len(own)
    setting = _Search(run, closed, fields, example.device, LatestResult())
    found = dict(zip(fields, searched(*starts, *inputs, search=setting), strict=True))
    return found, setting.latest.get() or scipy("optimize").OptimizeResult(
        found, message=_NO_MESSAGE
    )


@dataclasses.dataclass(frozen=True)
class Reported(Nonlinear):
    """Equations with a point that SciPy has reported. Its leeway takes the place of the gain."""

    def divide(
        self, b: Tensor, x: Tensor, inputs: Tensors, gain: Tensor | None, *, transposed: bool
    ) -> Tensor:
        message = (
            f"{self.problem.caller} stopped at a point that is no solution, so it has no "
            "derivative. Try another start, or a tighter tolerance."
        )
        is_close = abs(solved(self.problem, x, inputs) - x) <= gain
        b = checked(b, is_close, ConvergenceError, message)
        return Nonlinear(self.problem).divide(b, x, inputs, None, transposed=transposed)


@pb.op(name="scipy.observed", fixed_shape=True)
def observed(start: Array, p: Array, *data: Array, equations: Reported) -> Array:
    """`implicit` for a function that may change before its derivative, or branch on an example."""
    found, *inputs = as_tensors([start, p, *data][:-2], equations.problem.device)
    with running(equations.problem.caller, equations.problem.device):
        equations.observe(found, inputs)
    return start


give_rules(observed)


def as_solution(
    caller: str, x: Tensor, leeway: Tensor, f: Callable[..., Any], args: tuple[Any, ...]
) -> Tensor:
    """Give `x` the derivatives of the zero of `f(x, *args)` that is within `leeway` of it."""
    unknowns = Packing(caller, x, x.device)
    if x.dtype.kind == "c":
        leeway = leeway * (1 + 1j)

    def residual(vector: Tensor, *args: Any) -> Tensor:
        return unknowns.pack(pb.reshape(f(unknowns.unpack(vector), *args), x.shape), "the residual")

    function = ClosedFunction(caller, residual, [start := unknowns.vector], args)
    if function.is_traced and not function.parameters:
        return x
    inputs = [*function.parameters, *function.data]
    equations = Reported(problem_of(unknowns, function, usual_method(caller)))
    op = implicit if equations.problem.suits_loops else observed
    bound = unknowns.pack(pb.broadcast_to(leeway, x.shape), "the leeway")
    solution: Tensor = unknowns.unpack(op(start, *inputs, bound, start, equations=equations))
    return solution
