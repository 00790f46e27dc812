"""`scipy.integrate`."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback_scipy._table import Case, complexes, reals, row

_RATE = reals(low=0.5, high=1.5)
_TIGHT = {"rtol": 1e-11, "atol": 1e-12}


def _rising(count: int) -> Any:
    return reals(count, low=0.2, high=0.5, then=np.cumsum)


def _bell(x: Any, p: Any) -> Any:
    return np.exp(-p * x * x)


def _solved(*cases: Case, order: int = 2) -> list[Case]:
    return [case.but(order=order, tolerance=100) for case in cases]


CASES = [
    row("integrate.trapezoid", reals(2, 4), _rising(4)),
    row("integrate.cumulative_trapezoid", reals(4, 2), _rising(4), axis=0, initial=0),
    row("integrate.simpson", reals(2, 6), _rising(6)),
    row(lambda sp, y, dx: sp.integrate.simpson(y, dx=dx, axis=0), complexes(5, 2), _RATE),
    row(lambda sp, y, x: sp.integrate.cumulative_simpson(y, x=x, initial=1), reals(6), _rising(6)),
    row("integrate.romb", reals(2, 9), _RATE),
    row(lambda sp, a, b, p: sp.integrate.fixed_quad(_bell, a, b, (p,))[0], reals(), reals(), _RATE),
    *_solved(
        row(lambda sp, a, b, p: sp.integrate.quad(_bell, a, b, (p,))[0], reals(), reals(), _RATE),
        row(lambda sp, p: sp.integrate.quad(lambda x: _bell(x, p), -np.inf, 1)[0], _RATE).but(
            without=["single"]  # only the arrays that are passed decide the precision
        ),
        row(lambda sp, p: sp.integrate.quad_vec(_bell, 0, 1, args=(p,))[0], reals(2, low=0.5)),
        row(
            lambda sp, y0, k, end: (
                sp.integrate.solve_ivp(lambda t, y: -k * y, (0, 2), y0, t_eval=[end], **_TIGHT).y
            ),
            reals(2),
            _RATE,
            _RATE,
        ).but(without=["empty"]),
    ),
    # Each of these is another call of `quad`, or of the solver behind `solve_ivp`.
    *_solved(
        row(
            lambda sp, y0, k: sp.integrate.odeint(lambda y, t: -k * y, y0, [0, 0.1], **_TIGHT),
            reals(1),
            _RATE,
        ).but(without=["empty"]),
        row(
            lambda sp, y0, k, end: sp.integrate.solve_ivp(
                lambda t, y: -k * y, (0, end / 10), y0, **_TIGHT
            ).y[:, -1],
            reals(1),
            _RATE,
            _RATE,
        ).but(data_dependent=True, without=["empty"]),
        row(lambda sp, b: sp.integrate.dblquad(_bell, 0, b, 0, lambda x: x * x)[0], _RATE),
        row(lambda sp, p: sp.integrate.nquad(_bell, [(0, 1)], (p,))[0], _RATE),
        order=1,
    ),
    *_solved(
        row(
            lambda sp, b: sp.integrate.tplquad(
                lambda z, y, x: z + y * x, 0, b, 0, lambda x: x, 0, lambda x, y: 2 * x + y
            )[0],
            _RATE,
        ),
        order=0,
    ),
]
