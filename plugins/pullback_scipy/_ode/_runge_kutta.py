"""One step of an explicit Runge–Kutta method: its error, its interpolant, and the next length.

The methods and the control of the steps are those of `solve_ivp`, from Hairer, Nørsett and Wanner,
"Solving Ordinary Differential Equations I", II.4 to II.6. The stages are a loop over the rows of
the tableau, so the rate is traced once, however many there are.

Here time always rises. Leading axes are a batch, in which each example has a time of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, scipy

Rate: TypeAlias = Callable[[Tensor, Tensor], Tensor]

EXPLICIT = ("RK23", "RK45", "DOP853")
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10.0


class Tableau(NamedTuple):
    """A Butcher tableau. Each matrix has a column for each stage."""

    nodes: Array
    stages: Array
    weights: Array
    """Rows for the step's increment, the interpolant's other terms, and two error estimates."""
    exponent: float
    """The step that would just meet the tolerance goes as the error to this power."""


@functools.cache
def tableau_of(method: str, *, interpolates: bool) -> Tableau:
    """Take SciPy's coefficients, with the rate at the step's end as one more stage."""
    source = getattr(scipy("integrate"), method)
    last, nodes = source.n_stages, np.r_[source.C, 1, getattr(source, "C_EXTRA", ())]

    def matrix(*rows: Array) -> Array:
        return np.array([np.pad(row, (0, len(nodes) - len(row))) for row in rows])

    stages = matrix(*source.A, source.B, *getattr(source, "A_EXTRA", ()))
    increment, (first_slope, last_slope) = stages[last], np.eye(len(nodes))[[0, last]]
    # The first three terms are Hermite's cubic, which is all of RK23's interpolant.
    terms = [increment, first_slope - increment, 2 * increment - first_slope - last_slope]
    if method == "DOP853":
        terms, errors = [*terms, *source.D], matrix(source.E5, source.E3)
    else:
        terms, errors = [*terms, *source.P.T[3:]], matrix(source.E, 0 * source.E)
    weights = np.array([*(terms if interpolates else terms[:1]), *errors])
    used = np.flatnonzero(weights.any(axis=0))[-1] + 1
    exponent = -1 / (source.error_estimator_order + 1)
    return Tableau(nodes[:used], stages[:used, :used], weights[:, :used], exponent)


class Step(NamedTuple):
    """The state between two times, as a polynomial."""

    start: Tensor
    end: Tensor
    terms: Tensor
    """Along the last axis but one: the first state, the increment, and higher terms."""

    def at(self, t: Tensor) -> Tensor:
        """Horner's rule, with factors that alternate so that both ends are exact."""
        share = pb.where(t > self.start, (t - self.start) / (self.end - self.start), 0)[..., None]
        factors, y = (share, 1 - share), self.terms[..., -1, :]
        for n in reversed(range(self.terms.shape[-2] - 1)):
            y = self.terms[..., n, :] + factors[n % 2] * y
        return y


class Attempt(NamedTuple):
    y: Tensor
    terms: Tensor
    """Those of a `Step`, but for the first."""
    slope: Tensor
    """The rate at the start."""
    error: Tensor
    """As a share of the tolerance. It is NaN if anything is not finite."""


def attempt(
    tableau: Tableau,
    rate: Rate,
    start: Tensor,
    end: Tensor,
    y: Tensor,
    tolerances: tuple[Tensor, Tensor],
    read: int | None = None,
) -> Attempt:
    """Try a step. If `read` is given, the rate takes only so many of the state's entries."""
    length, count = (end - start)[..., None], len(tableau.nodes)

    def stage(slopes: Tensor, row: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, None]:
        number, node, weights = row
        t = pb.minimum(start + node * (end - start), end)  # rounding must not pass the last time
        slopes[..., number, :] = rate(t, y[..., :read] + length * (weights @ slopes[..., :read]))
        return slopes, None

    slopes = pb.zeros((*y.shape[:-1], count, y.shape[-1]), device=y.device)
    slopes, _ = pb.scan(stage, slopes, (np.arange(count), tableau.nodes, tableau.stages))
    sums = length[..., None] * (tableau.weights @ slopes)
    new, (rtol, atol) = y + sums[..., 0, :], tolerances
    scale = atol + rtol * pb.maximum(abs(y), abs(new))
    squares = pb.sum(pb.square(sums[..., -2:, :] / scale[..., None, :]), axis=-1)
    fine, coarse = squares[..., 0], squares[..., 1]
    error = pb.where(fine == 0, 0, fine / pb.sqrt((fine + 0.01 * coarse) * y.shape[-1]))
    error = pb.where(pb.all(abs(new) < np.inf, axis=-1), error, np.nan)
    return Attempt(new, sums[..., :-2, :], slopes[..., 0, :], error)


def growth(tableau: Tableau, error: Tensor) -> Tensor:
    """The next step's length, over that of one with this error."""
    factor = _SAFETY * error**tableau.exponent
    return pb.where(factor > _LEAST_FACTOR, pb.minimum(factor, _MOST_FACTOR), _LEAST_FACTOR)


def shortest_step(t: Tensor) -> Tensor:
    """A few times the spacing of the numbers at this time."""
    limits = np.finfo(float)
    return 10 * float(limits.eps) * abs(t) + float(limits.tiny)


def first_step(
    tableau: Tableau,
    rate: Rate,
    start: Tensor,
    end: Tensor,
    y: Tensor,
    tolerances: tuple[Tensor, Tensor],
) -> Tensor:
    """Guess a length from the sizes of the state, the rate, and the rate's change."""
    scale = tolerances[1] + tolerances[0] * abs(y)

    def norm(x: Tensor) -> Tensor:
        return pb.sqrt(pb.sum(pb.square(x / scale), axis=-1) / y.shape[-1])

    slope = rate(start, y)
    size, speed = norm(y), norm(slope)
    trial = pb.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed)
    trial = pb.minimum(trial, end - start)
    bend = norm(rate(pb.minimum(start + trial, end), y + trial[..., None] * slope) - slope) / trial
    largest = pb.where(bend > speed, bend, speed)  # the trial may have left the rate's domain
    guess = pb.where(
        largest <= 1e-15, pb.maximum(1e-6, 1e-3 * trial), (100 * largest) ** tableau.exponent
    )
    return pb.minimum(100 * trial, guess)
