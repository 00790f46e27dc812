"""The solvers' cases. Each goes through a public function, and has a closed form."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
import pullback_scipy as ps
from pullback import Tensor
from pullback.testing import Case, complexes, reals
from pullback_scipy._callback import Witness
from pullback_scipy._closures import ClosedFunction
from pullback_scipy._colouring import complete
from pullback_scipy._common import Array, on_cpu, scipy
from pullback_scipy._implicit._problem import NEWTON, Problem
from pullback_scipy._implicit._solution import Nonlinear, implicit
from pullback_scipy.linalg._solves import substitute
from pullback_scipy.optimize import brentq

_ROWS, _COLUMNS = [0, 1, 2, 0, 2, 0], [0, 1, 2, 1, 0, 0]  # one position comes twice
_SQUARE = ("empty", "0-d", "broadcast")
"""The variants of a sample that would not leave a system square."""


def _dominant(a: Array) -> Array:
    return a + 6 * np.eye(len(a))


def _substitute(a: Any, b: Any) -> Tensor:
    """The op itself, which `solve_triangular` keeps for larger matrices than a sample's."""
    return substitute(
        *(on_cpu("solve_triangular", x) for x in (a, b)), lower=False, unit_diagonal=False
    )


def _spsolve(values: Any, b: Any) -> Tensor:
    return ps.spsolve(ps.SparseMatrix(values, _ROWS, _COLUMNS, (3, 3)), b)


def _dense_solve(values: Array, b: Array) -> Any:
    return np.linalg.solve(scipy("sparse").coo_array((values, (_ROWS, _COLUMNS))).toarray(), b)


def _tracking(f: Callable[..., Any]) -> Callable[..., Any]:
    """Keep the arguments tracked. Untracked ones are a solver's `data`, which has no derivative."""
    return lambda *args: pb.vjp(f, *args)[0]


@_tracking
def _cube_root(x0: Any, p: Any) -> Any:
    return ps.root(lambda x, p: x**3 - p, x0, (p,))


@_tracking
def _cube_root_in_loops(x0: Any, p: Any) -> Any:
    return ps.root(lambda x: x**3 - p, x0, method="newton")


_cube = pb.op(lambda x: x**3, name="cube").backward(x=lambda g, x: 3 * g * x**2)
"""Not declared pure, so a function that uses it is watched, and is left to SciPy."""


@_tracking
def _cube_root_by_an_op(x0: Any, p: Any) -> Any:
    return ps.root(lambda x, p: _cube(x) - p, x0, (p,))


@_tracking
def _bracketed_by_an_op(p: Any, a: Any, b: Any) -> Any:
    return brentq(lambda x, p: _cube(x) - p, a, b, (p,))


@_tracking
def _known_cube_root(p: Any) -> Any:
    """`implicit` with every input tracked. The solvers give it an untracked solution and gain."""
    x = pb.cbrt(pb.astype(p, np.float64))
    closed = ClosedFunction("root", lambda x, p: x * x * x - p, [x], (p,)).closed
    witness = Witness("root", closed, is_traced=True)
    problem = Problem("root", closed, x.size, x.device, 1, 1, NEWTON, 1e-8, 0, 0, None, witness)
    found = implicit(x, pb.astype(p, np.float64), x[0], x, equations=Nonlinear(problem))
    return pb.astype(found, p.dtype)


@_tracking
def _decay(y0: Any, k: Any, times: Any) -> Any:
    return ps.odeint(lambda t, y, k: -k * y, y0, times, (k,))


def _exact_decay(y0: Array, k: Array, times: Array) -> Any:
    return y0 * np.exp(-np.multiply.outer(times - times[0], k))


@_tracking
def _falls_to(level: Any, k: Any, y0: Any, start: Any) -> Any:
    event = ps.Event(lambda t, y, level, k: y - level, terminal=True)
    times = start + np.array([0, 9])
    _, found = ps.odeint(lambda t, y, level, k: -k * y, y0, times, (level, k), events=event)
    return found.times[0]


CASES = [
    Case(complete, reals(3), np.zeros(3, bool)).but(reference=lambda values, rows: values),
    *(
        case
        for numbers in (reals, complexes)
        for case in (
            Case(ps.expm, numbers(2, 3, 3, low=-1, high=1)).but(
                name="expm", reference=lambda a: scipy("linalg").expm(a), without=_SQUARE
            ),
            Case(_substitute, numbers(3, 3, then=_dominant), numbers(3, 2)).but(
                name="solve_triangular",
                reference=lambda a, b: np.linalg.solve(np.triu(a), b),
                without=_SQUARE,
            ),
            Case(_spsolve, numbers(6, then=lambda v: v + 8 * (np.arange(6) < 3)), numbers(3)).but(
                name="spsolve", reference=_dense_solve, without=_SQUARE
            ),
        )
    ),
    Case(_cube_root, reals(2, low=1, high=2), reals(2, low=1, high=8)).but(
        name="root", reference=lambda x0, p: np.cbrt(p), without=_SQUARE
    ),
    Case(_cube_root_in_loops, reals(2, low=1, high=2), reals(2, low=1, high=8)).but(
        name="root by Newton's method", reference=lambda x0, p: np.cbrt(p), without=_SQUARE
    ),
    Case(_cube_root_by_an_op, reals(2, low=1, high=2), reals(2, low=1, high=8)).but(
        name="root of a custom op", reference=lambda x0, p: np.cbrt(p), without=_SQUARE
    ),
    Case(_bracketed_by_an_op, reals(low=2, high=7), reals(low=0, high=1), reals(low=2, high=3)).but(
        name="brentq of a custom op", reference=lambda p, a, b: np.cbrt(p), without=_SQUARE
    ),
    Case(_known_cube_root, reals(2, low=1, high=8)).but(
        name="a known root", reference=np.cbrt, without=_SQUARE
    ),
    Case(_decay, reals(2), reals(2), reals(3, low=0.1, high=0.2, then=np.cumsum)).but(
        name="odeint", reference=_exact_decay, tolerance=100, without=_SQUARE
    ),
    Case(_falls_to, reals(low=0.5, high=0.9), *[reals(low=1, high=2)] * 3).but(
        name="odeint with an event",
        reference=lambda level, k, y0, start: start + np.log(y0 / level) / k,
        tolerance=100,
        without=_SQUARE,
    ),
]
