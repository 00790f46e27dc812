"""Searches that are loops of tensor code, and so serve a batch, a GPU or any number of unknowns.

A search's own word is not taken. With few unknowns, the Jacobian's inverse confirms its answer.
With many, the Jacobian is solved for a generic right-hand side. That fails if it is singular, and
otherwise measures its *gain*: the largest error in an unknown for a residual of length 1.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._implicit._krylov import Krylov, Product, dot, generic_vector, largest, length
from pullback_scipy._implicit._problem import FEW_UNKNOWNS, NEWTON, Problem, Status
from pullback_scipy._looping import Loop, python_loop

_FLAT = 1e-13  # a change in an objective, as a share of it, that may be rounding
_LEAST_FORCING, _MOST_FORCING = 1e-4, 0.1
_PROBE_RESIDUAL = 1e-3  # a singular matrix leaves about 1, and this little once in 1,000 times
_MARGIN = 10
_MOST_REFINEMENTS = 20
_LARGEST_DRIFT = 1e-3
_WORST_CONDITION = 1e13
BESIDE_ZERO = 1e-100


class Outcome(NamedTuple):
    x: Tensor
    status: Tensor
    gain: Tensor
    """NaN if it is not known."""


def search(problem: Problem, start: Tensor, inputs: Sequence[Tensor]) -> Outcome:
    is_plain = problem.caller == "fixed_point" and problem.method != NEWTON
    x, has_settled = (_iterate if is_plain else _damped_newton)(problem, start, inputs)
    return confirm(problem, x, inputs, has_settled)


def confirm(problem: Problem, x: Tensor, inputs: Sequence[Tensor], has_settled: Tensor) -> Outcome:
    """Take a point that is close to a solution the rest of the way, and judge it."""
    if _is_dense(problem):
        x, faults = _confirm_dense(problem, x, inputs)
        gain = pb.full((), np.nan)
    else:
        x, faults, gain = _confirm_matrix_free(problem, x, inputs, has_settled)
    status = _first_fault({Status.UNSETTLED: has_settled, **faults})
    return Outcome(x, status, pb.where(status == 0, gain, np.nan))


def divide(
    problem: Problem,
    b: Tensor,
    x: Tensor,
    inputs: Sequence[Tensor],
    gain: Tensor | None,
    *,
    transposed: bool,
) -> Outcome:
    """Solve the Jacobian at `x`, or its transpose, for `b`. A NaN in `b` is passed on."""
    krylov = _krylov(problem, problem.linearised(x, inputs, transposed=transposed)[1])
    if gain is None:
        response, is_regular, _ = _probe(krylov, generic_vector(x, seed=0))
        gain = pb.where(is_regular, largest(response), np.nan)
    u, left = _refined(lambda u: krylov.product(u) - b, krylov, pb.zeros_like(b), -b, gain, problem)
    is_finite = pb.isfinite(largest(b))
    is_accurate = gain * left <= _least_accuracy(problem) * largest(u)
    status = _first_fault({Status.INACCURATE: is_accurate | ~is_finite})
    return Outcome(pb.where(is_finite, u, np.nan), status, gain)


def _first_fault(conditions: dict[Status, Tensor]) -> Tensor:
    status = pb.asarray(int(Status.SOLVED))
    for fault, holds in reversed(conditions.items()):
        status = pb.where(holds, status, int(fault))
    return status


def _is_dense(problem: Problem) -> bool:
    """A minimum takes conjugate gradients at any size: they go downhill, and notice a saddle."""
    return problem.size <= FEW_UNKNOWNS and not problem.is_minimum


def _loop(problem: Problem) -> Loop:
    return pb.while_loop if problem.is_traced else python_loop


def _krylov(problem: Problem, product: Product) -> Krylov:
    return Krylov(product, problem.is_minimum, problem.most_products, _loop(problem))


def _allowance(x: Tensor, tol: float) -> Tensor:
    return tol * (tol + largest(x))


def _least_accuracy(problem: Problem) -> float:
    """What is accepted where rounding keeps the bound, a cautious one, from reaching `tol`."""
    return float(problem.tol**0.75)


# Searches


def _iterate(problem: Problem, start: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    def step(state: Any) -> Any:
        count, x, _ = state
        change = problem.residual(x, *inputs)
        x = x + change
        return count + 1, x, largest(change) - _allowance(x, problem.tol)

    def goes_on(state: Any) -> Any:
        return (state[2] > 0) & (state[0] < problem.most_steps)

    _, x, excess = _loop(problem)(goes_on, step, (0, start, pb.ones(())))
    return x, excess <= 0


class _Iterate(NamedTuple):
    attempts: Tensor | int
    x: Tensor
    """The best point so far."""
    squares: Tensor
    """Those of its residual, added up."""
    height: Tensor | None
    """Its objective, if there is one."""
    step: Tensor
    error: Tensor
    """What the step is expected to leave."""


def _damped_newton(
    problem: Problem, start: Tensor, inputs: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Halve each of Newton's steps until it lowers the objective, or else the residual."""

    def attempt(best: _Iterate) -> _Iterate:
        trial = best.x + best.step
        if _is_dense(problem):
            value, jacobian = problem.with_jacobian(trial, inputs)
        else:
            value, product = problem.linearised(trial, inputs)
        squares, height = dot(value, value), None
        is_better, fall = squares < best.squares, squares / best.squares
        if best.height is not None:
            height = pb.astype(problem.function(trial, *inputs), np.float64)
            rise, noise = height - best.height, _FLAT * abs(height)
            is_better = ((rise < -noise) | (is_better & (rise <= noise))) & pb.isfinite(squares)
            height = pb.where(is_better, height, best.height)
        if _is_dense(problem):
            newton = -pb.sum(_inverse(jacobian) * value, axis=1)
        else:  # solved the more exactly, the faster the residual falls, as Eisenstat and Walker do
            enough = pb.clip(fall, _LEAST_FORCING, _MOST_FORCING) * pb.sqrt(squares)
            solved = _krylov(problem, product).solve(pb.where(is_better, -value, 0), enough)
            # NaN ends the search, whose later solves would take as long and fail too.
            newton = pb.where(solved.products < problem.most_products, solved.u, np.nan)
        step = pb.where(is_better, newton, best.step / 2)
        # Near a regular root, the error falls by the square of the residual's last fall.
        shrinks = pb.clip(_MARGIN * fall, problem.tol**0.5, 1)
        error = largest(step) * pb.where(is_better & (best.attempts > 0), shrinks, 1)
        x, squares = pb.where(is_better, trial, best.x), pb.where(is_better, squares, best.squares)
        return _Iterate(best.attempts + 1, x, squares, height, step, error)

    def goes_on(best: _Iterate) -> Any:
        is_far = (best.error > _allowance(best.x, problem.tol)) & (best.error < np.inf)
        return is_far & (best.attempts <= problem.most_steps)

    worst = pb.full((), np.inf)
    height = worst if problem.is_minimum else None
    best = _Iterate(0, start, worst, height, pb.zeros_like(start), 1 + 2 * largest(start))
    if _is_dense(problem):  # a step with no inner loop is cheap to compile twice
        best = attempt(best)
    best = _loop(problem)(goes_on, attempt, best)
    has_settled = (best.error <= _allowance(best.x, problem.tol)) & (best.squares < np.inf)
    is_exact = best.squares == 0  # where the Jacobian may be singular, and the step NaN
    return pb.where(has_settled, best.x + best.step, best.x), has_settled | is_exact


# Judging a point by its Jacobian


def _inverse(matrix: Tensor) -> Tensor:
    """Give NaN or infinity for a singular matrix. An error would stop the whole batch."""
    if len(matrix) == 1:
        return 1 / matrix
    is_regular = pb.isfinite(pb.linalg.slogdet(matrix)[1])
    inverse = pb.linalg.inv(pb.where(is_regular, matrix, np.eye(len(matrix))))
    return pb.where(is_regular, inverse, np.nan)


def _nudge(x: Tensor, tol: float) -> Tensor:
    """Give a change that is within the error of `x`, and leaves no entry as it was."""
    return pb.where(x == 0, BESIDE_ZERO, x * (tol * np.linspace(0.5, 1, len(x))))


def _confirm_dense(
    problem: Problem, x: Tensor, inputs: Sequence[Tensor]
) -> tuple[Tensor, dict[Status, Tensor]]:
    """Its measures do not depend on the units of the unknowns or of the equations."""
    tol = problem.tol
    value, jacobian = problem.with_jacobian(x, inputs)
    inverse = _inverse(jacobian)
    step = pb.sum(inverse * value, axis=1)
    x = x - step
    value_beside, jacobian_beside = problem.with_jacobian(x - _nudge(x, tol), inputs)
    drift = pb.sum(abs(pb.sum(inverse * (jacobian_beside - jacobian).T, axis=1)))
    jump = largest(pb.sum(inverse * value_beside, axis=1))
    return x, {
        Status.SINGULAR: pb.sum(abs(inverse * jacobian.T)) < _WORST_CONDITION,
        Status.INACCURATE: largest(step) <= _allowance(x, tol),
        Status.DRIFTS: drift <= tol**0.5,
        Status.JUMPS: jump <= _allowance(x, tol**0.5),
    }


# Judging a point by products with its Jacobian


def _probe(krylov: Krylov, generic: Tensor) -> tuple[Tensor, Tensor, Tensor | bool]:
    """Give the solution for a generic vector, and whether the matrix is regular, and definite.

    The vector has a part along every eigenvector. No solve removes the part where the eigenvalue
    is 0, and conjugate gradients cannot remove one where it is negative without noticing.
    """
    response, _, is_definite = krylov.solve(generic, _PROBE_RESIDUAL / 2)
    return response, length(krylov.product(response) - generic) <= _PROBE_RESIDUAL, is_definite


def _refined(
    residual: Callable[[Tensor], Tensor],
    krylov: Krylov,
    start: Tensor,
    value: Tensor,
    gain: Tensor,
    problem: Problem,
) -> tuple[Tensor, Tensor]:
    """Correct `start`, whose residual is `value`, while that helps. Give the residual's length too.

    Each round starts from the true residual, from which a Krylov method's own drifts away.
    """
    share = problem.tol / gain

    def goes_on(state: Any) -> Any:
        count, u, _, left, before = state
        return (left > share * largest(u)) & (left < before / 2) & (count < _MOST_REFINEMENTS)

    def correct(state: Any) -> Any:
        count, u, value, left, _ = state
        trial = u - krylov.solve(value, share * largest(u) / 2, share / 2).u
        value = residual(trial)
        new = length(value)
        return count + 1, pb.where(new < left, trial, u), value, pb.fmin(new, left), left

    end = krylov.loop(goes_on, correct, (0, start, value, length(value), pb.full((), np.inf)))
    return end[1], end[3]


def _confirm_matrix_free(
    problem: Problem, x: Tensor, inputs: Sequence[Tensor], has_settled: Tensor
) -> tuple[Tensor, dict[Status, Tensor], Tensor]:
    value, product = problem.linearised(x, inputs)
    krylov = _krylov(problem, product)
    generic = pb.where(has_settled, generic_vector(x, seed=0), 0)  # a failure needs no more work
    response, is_regular, is_definite = _probe(krylov, generic)
    gain = pb.where(is_regular & has_settled, largest(response), np.nan)
    x, left = _refined(lambda x: problem.residual(x, *inputs), krylov, x, value, gain, problem)
    is_accurate = gain * left <= _allowance(x, _least_accuracy(problem))
    if not (problem.tracked or problem.is_minimum):  # an exact solution needs no Jacobian
        is_regular, is_accurate = is_regular | (left == 0), is_accurate | (left == 0)
    faults = {
        Status.INDEFINITE: pb.asarray(is_definite),
        Status.SINGULAR: is_regular,
        Status.INACCURATE: is_accurate,
    }
    if problem.tracked:
        faults |= _smoothness(problem, x, inputs, response, left)
    return x, faults, gain


def _smoothness(
    problem: Problem, x: Tensor, inputs: Sequence[Tensor], response: Tensor, left: Tensor
) -> dict[Status, Tensor]:
    """Within its error, the point must fix the Jacobian. At a multiple root it does not.

    One smooth side is enough: among many unknowns, some kink is often that close by chance.
    """
    value, product = problem.linearised(x, inputs)
    error, image = response * left + _nudge(x, problem.tol), product(response)
    expected = product(error)
    drifts, jumps = [], []
    for side in -1, 1:
        value_beside, product_beside = problem.linearised(x + side * error, inputs)
        drifts.append(largest(product_beside(response) - image))
        jumps.append(largest(value_beside - value - side * expected))
    return {
        Status.DRIFTS: pb.fmin(*drifts) <= max(_LARGEST_DRIFT, problem.tol**0.5),
        Status.JUMPS: pb.fmin(*jumps) * largest(response) <= _allowance(x, problem.tol**0.5),
    }
