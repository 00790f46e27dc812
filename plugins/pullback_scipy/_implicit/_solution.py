"""The solution of a system as an op, differentiated by the implicit function theorem.

Its rules solve a linear system in the Jacobian. That is itself a system of equations with the same
rules, so every order follows, and no iteration is ever recorded.

There are two ways to a value. `solution` calls SciPy or LAPACK for one system. `iterated` runs
compiled loops, and serves a batch, a GPU, or many unknowns. An example on which they fail is handed
to the first way, which either solves it or says what is wrong.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._callback import as_tensors, nudged, witnessed
from pullback_scipy._closures import staged
from pullback_scipy._common import Array, ConvergenceError, batched_input, running, varying_only
from pullback_scipy._implicit import _direct, _newton
from pullback_scipy._implicit._problem import (
    FEW_UNKNOWNS,
    MOST_DENSE_UNKNOWNS,
    NEWTON,
    Problem,
    Status,
)

Tensors: TypeAlias = Sequence[Tensor]

_REASONS = {
    Status.SINGULAR: "the Jacobian is singular, or too ill-conditioned for an iterative solve. If "
    "it is regular, scale or precondition the equations, or raise inner_maxiter",
    Status.INDEFINITE: "the Hessian is not positive definite, so it is no strict minimum. Try "
    "another start",
    Status.INACCURATE: "the residual is too large for tol. There may be no solution nearby: try "
    "another start",
    Status.DRIFTS: "the Jacobian is singular or jumps, so it has no derivative. Try another start",
    Status.JUMPS: "the residual jumps, as the slope of abs does at 0, so it has no derivative",
}


@dataclasses.dataclass(frozen=True)
class Nonlinear:
    """The user's equations."""

    problem: Problem

    @property
    def tracked(self) -> int:
        return self.problem.tracked

    @property
    def arity(self) -> int:
        return self.problem.arity

    def residual(self, x: Tensor, *inputs: Tensor) -> Tensor:
        return self.problem.residual(x, *inputs)

    def divide(
        self, b: Tensor, x: Tensor, inputs: Tensors, gain: Tensor | None, *, transposed: bool
    ) -> Tensor:
        """Solve the Jacobian of the residual at `x`, or its transpose, for `b`."""
        problem, linear = self.problem, Linear(self.problem, transposed)
        if not problem.suits_loops:
            b = witnessed(b, witness=problem.witness)
        if problem.size <= (FEW_UNKNOWNS if problem.suits_loops else MOST_DENSE_UNKNOWNS):
            return linear.densely(b, x, *inputs)
        if problem.needs_loops or gain is not None:
            return iterated(linear, b, [b, x, *inputs], gain)
        return directly(linear, b, [b, x, *inputs])

    def batched(self, start: Tensor, inputs: Tensors, mapped: Sequence[bool]) -> Tensor:
        return iterated(self, start, inputs)

    def iterate(self, start: Tensor, inputs: Tensors, gain: Tensor | None) -> _newton.Outcome:
        return _newton.search(self.problem, start, inputs)

    def solve(self, start: Tensor, inputs: Tensors) -> Tensor:
        problem = self.problem
        problem.witness.confirm()
        is_dense = problem.size <= MOST_DENSE_UNKNOWNS
        if is_dense or problem.names_scipy:
            x, result = _direct.search(problem, start.numpy().copy(), inputs)
            if is_dense:
                found = pb.tensor(_direct.confirm(problem, x, inputs, result))
            else:
                found = _accepted(
                    self, _newton.confirm(problem, pb.tensor(x), inputs, pb.asarray(True))
                )
        else:
            found = _accepted(self, self.iterate(start, inputs, None))
        if not problem.suits_loops:
            self.observe(found, inputs)
        return found

    def observe(self, found: Tensor, inputs: Tensors) -> None:
        """Show the witness the function's values at a solution, and beside it."""
        point = [each.numpy() for each in (found, *inputs)]
        beside = [nudged(x).astype(x.dtype) for x in point[: 1 + self.tracked]]
        self.problem.witness.observe([point, [*beside, *point[len(beside) :]]], self.problem.device)

    def failure(self, status: Status) -> ConvergenceError:
        if status is Status.UNSETTLED:
            return _direct.unsettled(self.problem)
        return ConvergenceError(
            f"{self.problem.caller} found no isolated solution. Where it stopped, "
            f"{_REASONS[status]}."
        )


@dataclasses.dataclass(frozen=True)
class Linear:
    """`J @ u = b`, for the problem's Jacobian or its transpose. Its inputs are `b, x, *inputs`."""

    problem: Problem
    transposed: bool

    @property
    def tracked(self) -> int:
        return 2 + self.problem.tracked

    @property
    def arity(self) -> int:
        return 2 + self.problem.arity

    def residual(self, u: Tensor, b: Tensor, x: Tensor, *inputs: Tensor) -> Tensor:
        return self.problem.linearised(x, inputs, transposed=self.transposed)[1](u) - b

    def divide(
        self, b: Tensor, u: Tensor, inputs: Tensors, gain: Tensor | None, *, transposed: bool
    ) -> Tensor:
        original, flipped = Nonlinear(self.problem), transposed != self.transposed
        return original.divide(b, inputs[1], inputs[2:], gain, transposed=flipped)

    def densely(self, b: Tensor, x: Tensor, *inputs: Tensor) -> Tensor:
        if self.problem.size == 1:
            return b / self.problem.with_jacobian(x, inputs)[1][0]
        jacobian = pb.jacobian(self.problem.residual)(x, *inputs)
        return pb.linalg.solve(jacobian.T if self.transposed else jacobian, b)

    def batched(self, start: Tensor, inputs: Tensors, mapped: Sequence[bool]) -> Tensor:
        shares_matrix = not any(mapped[1:])
        return self.densely(*inputs) if shares_matrix else iterated(self, start, inputs)

    def iterate(self, start: Tensor, inputs: Tensors, gain: Tensor | None) -> _newton.Outcome:
        b, x, *others = inputs
        return _newton.divide(self.problem, b, x, others, gain, transposed=self.transposed)

    def solve(self, start: Tensor, inputs: Tensors) -> Tensor:
        if self.problem.size <= MOST_DENSE_UNKNOWNS:
            return self.densely(*inputs)
        return _accepted(self, self.iterate(start, inputs, None))

    def failure(self, status: Status) -> ConvergenceError:
        return ConvergenceError(
            f"{self.problem.caller}: the linear solve for its derivative did not converge, since "
            f"{_REASONS[Status.SINGULAR]}."
        )


Equations: TypeAlias = Nonlinear | Linear


def _accepted(equations: Equations, outcome: _newton.Outcome) -> Tensor:
    if status := Status(outcome.status.item()):
        raise equations.failure(status)
    return outcome.x


def solved(problem: Problem, start: Tensor, inputs: Tensors) -> Tensor:
    wants_loops = problem.needs_loops or (problem.method == NEWTON and problem.suits_loops)
    way = iterated if wants_loops and not problem.names_scipy else directly
    return way(Nonlinear(problem), start, inputs)


# One system at a time


def _solve(equations: Equations, *arrays: Array) -> Tensor:
    problem = equations.problem
    with running(problem.caller, problem.device), np.errstate(all="ignore"):
        start, *inputs = as_tensors(arrays, problem.device)
        return equations.solve(start, inputs[: equations.arity])


# Not pure: to solve again later would see what the function closes over as it is by then.
@pb.op(name="scipy.root", fixed_shape=True)
def solution(start: Array, p: Array, *data: Array, equations: Equations) -> Tensor:
    """`p` and `data` are the inputs of the equations, or if there are none, one that is ignored."""
    return _solve(equations, start, p, *data)


@pb.op(name="scipy.traced_root", fixed_shape=True, pure=True)
def traced_solution(start: Array, p: Array, *data: Array, equations: Equations) -> Tensor:
    return _solve(equations, start, p, *data)


def directly(equations: Equations, start: Tensor, inputs: Tensors) -> Tensor:
    op = traced_solution if equations.problem.suits_loops else solution
    return op(start, *(inputs or [start]), equations=equations)


@traced_solution.batch
def _(mapped: Sequence[bool], start: Tensor, *rest: Tensor, equations: Equations) -> Any:
    problem, arity = equations.problem, equations.arity
    axes = [0 if has_batch else None for has_batch in mapped]
    if isinstance(equations, Nonlinear) and problem.names_scipy:
        return pb.vmap(lambda *xs: solution(*xs, equations=equations), axes)(start, *rest)
    return pb.vmap(lambda x, *xs: equations.batched(x, xs[:arity], mapped[1:]), axes)(start, *rest)


# Compiled loops


def iterated(
    equations: Equations, start: Tensor, inputs: Tensors, gain: Tensor | None = None
) -> Tensor:
    def value(*tensors: Tensor) -> tuple[Tensor, Tensor]:
        start, *rest = (x.detach() for x in tensors)
        own, gain = rest[: equations.arity], next(iter(rest[equations.arity :]), None)
        with pb.no_grad():
            x, status, gain = equations.iterate(start, own, gain)
        return verified(x, status, start, *own, equations=equations), gain

    known = [] if gain is None else [gain]
    with np.errstate(all="ignore"):
        x, gain = staged(value, [start, *inputs, *known], equations.problem.function, equations)
    return implicit(start, *inputs, gain, x, equations=equations)


@pb.op(name="scipy.verified", pure=True, fixed_shape=True)
def verified(
    x: Array,
    status: Array,
    *given: Array,
    equations: Equations,
    mapped: tuple[tuple[bool, ...], ...] = (),
    xp: Any,
) -> Any:
    """Give `x`, with each example that has failed solved directly.

    Args:
        given: The start, and the inputs of the equations.
        mapped: For each batch axis of `x`, which of the given arrays have it.
    """
    if not xp.any(status):
        return x
    problem, x = equations.problem, xp.array(x)
    statuses = pb.tensor(status, device=problem.device).numpy()
    for place in map(tuple, np.argwhere(statuses).tolist()):
        try:
            if problem.size > MOST_DENSE_UNKNOWNS:
                raise equations.failure(Status(statuses[place]))
            own = [
                array[tuple(i for i, flags in zip(place, mapped, strict=True) if flags[n])]
                for n, array in enumerate(given)
            ]
            x[place] = _solve(equations, *own).native()
        except ConvergenceError as error:
            if place:
                error.add_note(f"That is for example {', '.join(map(str, place))} of the batch.")
            raise
    return x


verified.shape(lambda x, *others, **settings: (x.shape, x.dtype))


@verified.lower
def _(build: Any, out: Any, x: Any, status: Any, *given: Any, **settings: Any) -> Any:
    build.require(build.ufunc("equal", status, 0))
    return x


@verified.batch
def _(has_batch: Sequence[bool], *inputs: Tensor, equations: Equations, mapped: Any) -> Any:
    x, status = (batched_input(has_batch, inputs, n) for n in (0, 1))
    flags = (tuple(has_batch[2:]), *mapped)
    return verified(x, status, *inputs[2:], equations=equations, mapped=flags)


@pb.op(name="scipy.implicit", pure=True, fixed_shape=True, view=True)
def implicit(start: Array, p: Array, *data: Array, equations: Equations, xp: Any) -> Array:
    """Give the derivatives of a solution to a known one. It and its gain follow the inputs."""
    return data[-1]


implicit.lower(lambda build, out, *inputs, equations: inputs[-1])
implicit.batch(lambda mapped, *inputs, equations: batched_input(mapped, inputs, -1))


# The rules


def _parts(equations: Equations, given: Tensors) -> tuple[Tensors, Tensor | None]:
    """Give the inputs of the equations, and the gain if the op has it."""
    inputs, rest = given[: equations.arity], given[equations.arity :]
    return inputs, rest[0] if len(rest) == 2 else None


def _backward(g: Tensor, out: Tensor, p: Tensor, data: Tensors, equations: Equations) -> Any:
    """The solution does not depend on the start."""
    (inputs, gain), count = _parts(equations, [p, *data]), equations.tracked
    gradients: Tensors = ()
    if count:
        with pb.device(equations.problem.device):
            multipliers = equations.divide(-g, out, inputs, gain, transposed=True)
            residual = varying_only(
                functools.partial(equations.residual, out), inputs, range(count)
            )
            gradients = pb.vjp(residual, *inputs[:count])[1](multipliers)
    return None, *gradients, *[None] * (1 + len(data) - count)


def _tangent(
    tangents: Any, out: Tensor, start: Tensor, *given: Tensor, equations: Equations
) -> Any:
    inputs, gain = _parts(equations, given)
    along = {i: t for i, t in enumerate(tangents[1 : 1 + len(inputs)]) if t is not None}
    if not along:
        return pb.zeros_like(out)
    with pb.device(equations.problem.device):
        residual = varying_only(functools.partial(equations.residual, out), inputs, [*along])
        change = pb.jvp(residual, [inputs[i] for i in along], [*along.values()])[1]
        return equations.divide(-change, out, inputs, gain, transposed=False)


def give_rules(*ops: pb.Op[..., Any]) -> None:
    for op in ops:
        op.backward(_backward)
        op.tangent(_tangent)
        op.shape(lambda start, *inputs, equations: (start.shape, start.dtype))


give_rules(solution, traced_solution, implicit)
