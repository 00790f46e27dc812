"""`scipy.optimize`. Each row finds a cube root."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback_scipy._table import reals, row

_ONE, _TWO = reals(low=1, high=7), reals(2, low=1, high=7)
_BELOW, _ABOVE = reals(low=0.3, high=0.5), reals(low=2, high=3)


def _cubic(x: Any, p: Any) -> Any:
    return x**3 - p


def _slope(x: Any, p: Any) -> Any:
    return 3 * x**2


def _system(x: Any, p: Any) -> Any:
    return [x[0] ** 3 - x[1], x[1] - p[0] * p[1]]


CASES = [
    case.but(order=2, tolerance=10)
    for case in (
        row(
            lambda sp, p, q, a, b: sp.optimize.brentq(lambda x: x**3 - p / q, a, b),
            _ONE,
            _ABOVE,
            _BELOW,
            _ABOVE,
        ),
        row(lambda sp, p: sp.optimize.brenth(_cubic, 0, 2, (p,)), _ONE),
        row(lambda sp, p: sp.optimize.bisect(_cubic, 0, 2, (p,), xtol=1e-14), _ONE),
        row(lambda sp, p: sp.optimize.ridder(_cubic, 0, 2, (p,), xtol=1e-14), _ONE),
        row(lambda sp, p: sp.optimize.toms748(_cubic, 0, 2, (p,), xtol=1e-14), _ONE),
        row(lambda sp, p: sp.optimize.newton(_cubic, 1.0, _slope, (p,)), _ONE),
        row(lambda sp, p, x0: sp.optimize.newton(_cubic, x0, args=(p,)), _TWO, _TWO),
        row(lambda sp, p: sp.optimize.root_scalar(_cubic, (p,), bracket=(0, 2)).root, _ONE),
        row(lambda sp, p: sp.optimize.fsolve(_system, [2, 9], (p,), xtol=1e-12), _TWO),
        row(lambda sp, p: sp.optimize.root(_system, [2, 9], (p,), "lm").x, _TWO),
        row(lambda sp, p, x0: sp.optimize.fixed_point(lambda x: np.sqrt(p / x), x0), _ONE, _ONE),
    )
]
