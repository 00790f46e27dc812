"""Fit the rational functions from which compiled code builds its special functions.

    python tools/fit_coefficients.py > core/pullback/_ops/approximations/coefficients.py

Each interpolates mpmath's values at Chebyshev nodes, which is close to the best of its degree.
The degree is the lowest whose error is well under a rounding error. Of three origins for the
variable, the one that rounds least is taken. It prints each fit's error in ulps on stderr.
"""

import bisect
import sys
import textwrap
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from mpmath import mp, mpf

mp.dps = 60
MAX_COEFFICIENTS = 31
SAMPLES = 80


class Fit(NamedTuple):
    function: Callable
    low: float
    high: float
    scale: float | None = None
    """What an error is measured against, if not the function's own value."""
    is_polynomial: bool = False
    trouble: float = -1e9
    """A point below the interval, near which the function needs more nodes."""


def stirling_rest(v):
    x = 1 / mp.sqrt(v)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def psi_rest(v):
    x = 1 / mp.sqrt(v)
    return (mp.log(x) - 0.5 / x - mp.digamma(x)) / v


def erfcx(x):
    return mp.erfc(x) * mp.exp(x * x)


def erfcinv_far(u):
    return u * mp.findroot(lambda x: mp.log(mp.erfc(x)) + 1 / u**2, 1 / u)


def dawsn(x):
    return mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x)


def of_square(function):
    return lambda v: function(mp.sqrt(v))


def of_inverse(function):
    return lambda u: function(1 / u)


def hankel(n, part, x):
    """The slow parts P and x Q of `J + iY = sqrt(2 / (pi x)) (P + iQ) exp(i phase)`."""
    turned = mp.hankel1(n, x) * mp.expj((2 * n + 1) * mp.pi / 4 - x) * mp.sqrt(mp.pi * x / 2)
    return turned.real if part == "p" else turned.imag * x


def bessel_fits(n):
    def i(x):
        return mp.besseli(n, x)

    def j(x):
        return mp.besselj(n, x)

    def y_rest(x):
        return (mp.bessely(n, x) - 2 / mp.pi * (mp.log(x) * j(x) - n / x)) / x**n

    def k_rest(x):
        return (mp.besselk(n, x) + (-1) ** n * mp.log(x) * i(x) - n / x) / x**n

    def far(part):
        return of_square(of_inverse(partial(hankel, n, part)))

    return {
        f"i{n}e_near": Fit(lambda x: i(x) * mp.exp(-x) / x**n, 0, 16, trouble=-2),
        f"i{n}e_far": Fit(of_inverse(lambda x: i(x) * mp.exp(-x) * mp.sqrt(x)), 0, 1 / 16),
        f"i{n}_small": Fit(of_square(lambda x: i(x) / x**n), 0, 1, is_polynomial=True),
        f"k{n}_rest": Fit(of_square(k_rest), 0, 1, 0.3, is_polynomial=True),
        f"k{n}e_far": Fit(
            of_inverse(lambda x: mp.besselk(n, x) * mp.exp(x) * mp.sqrt(x)), 0, 1, trouble=-0.15
        ),
        f"j{n}_near": Fit(of_square(lambda x: j(x) / x**n), 0, 25, 0.3 / 5**n, is_polynomial=True),
        f"y{n}_rest": Fit(of_square(y_rest), 0, 25, 0.3 / 5**n, is_polynomial=True),
        f"hankel_p{n}": Fit(far("p"), 0, 1 / 25),
        f"hankel_q{n}": Fit(far("q"), 0, 1 / 25, 5),
    }


PSI_ZERO = mp.findroot(mp.digamma, 1.5)
FITS = {
    "gammaln": Fit(lambda x: mp.loggamma(x) / (x - 1) / (x - 2), 1, 8, trouble=0),
    "stirling_rest": Fit(stirling_rest, 0, 1 / 64, 8, is_polynomial=True),
    "gamma": Fit(
        of_inverse(lambda x: mp.gamma(x) * mp.exp(x) / x ** (x - 0.5)), 0, 1, trouble=-0.6
    ),
    "psi": Fit(lambda x: mp.digamma(x) / (x - PSI_ZERO), 1, 8, trouble=-1),
    "psi_rest": Fit(psi_rest, 0, 1 / 64, 64, is_polynomial=True),
    "erfcx": Fit(lambda u: erfcx(1 / u - 1) / u, 0, 1, trouble=-0.3),
    "erfinv": Fit(of_square(lambda y: mp.erfinv(y) / y), 0, 0.75**2),
    "erfcinv": Fit(erfcinv_far, 1 / 27.4, 0.85, trouble=0),
    "dawsn_near": Fit(of_square(lambda x: dawsn(x) / x), 0, 16, trouble=-10),
    "dawsn_middle": Fit(lambda x: dawsn(x) * x, 4, 7),
    "dawsn_far": Fit(of_square(of_inverse(lambda x: dawsn(x) * x)), 0, 1 / 49),
    "exp1_rest": Fit(lambda x: mp.e1(x) + mp.log(x), 0, 1, 0.2),
    "exp1_far": Fit(of_inverse(lambda x: mp.e1(x) * x * mp.exp(x)), 0, 1, trouble=-0.1),
    **bessel_fits(0),
    **bessel_fits(1),
}


def nodes(fit, count):
    """Chebyshev's, in the logarithm of the distance from the trouble."""
    low, high = (mp.log(end - mpf(fit.trouble)) for end in (fit.low, fit.high))
    shares = ((1 + mp.cos(mp.pi * (k + 0.5) / count)) / 2 for k in range(count))
    return [fit.trouble + mp.exp(low + (high - low) * share) for share in shares]


@cache
def value(fit, v):
    return fit.function(v)


@cache
def interpolant(fit, count):
    """The numerator and the denominator in `v - fit.low`, with their constant terms first."""
    below = 0 if fit.is_polynomial else count // 2
    points = [(v - fit.low, value(fit, v)) for v in nodes(fit, count)]
    rows = [
        [t**k for k in range(count - below)] + [-y * t ** (k + 1) for k in range(below)]
        for t, y in points
    ]
    solution = list(mp.lu_solve(rows, [y for _, y in points]))
    return solution[: count - below], [mpf(1), *solution[count - below :]]


def quotient(top, bottom, t):
    return mp.polyval(top[::-1], t) / mp.polyval(bottom[::-1], t)


def worst(fit, approximation, points):
    """The largest error, as a share of the fit's scale."""
    return max(
        abs(approximation(v) - value(fit, v)) / (fit.scale or abs(value(fit, v))) for v in points
    )


def shifted(coefficients, by):
    terms = list(enumerate(coefficients))
    return [sum(c * mp.binomial(n, k) * by ** (n - k) for n, c in terms[k:]) for k, _ in terms]


def fitted(name, fit, dtype):
    eps = float(np.finfo(dtype).eps)
    points = [mpf(float(np.float32(v))) for v in nodes(fit, SAMPLES)]
    points = [v for v in points if fit.low < v < fit.high]

    def is_enough(count):
        top, bottom = interpolant(fit, count)
        return worst(fit, lambda v: quotient(top, bottom, v - fit.low), points) < eps / 4

    count = bisect.bisect(range(MAX_COEFFICIENTS), False, lo=2, key=is_enough)

    def rounded(origin):
        top, bottom = (shifted(x, mpf(float(origin)) - fit.low) for x in interpolant(fit, count))
        top, bottom = (np.array([c / bottom[0] for c in x], dtype) for x in (top, bottom))

        def approximation(v):
            t = dtype(v) - origin
            return float(np.polyval(top[::-1], t) / np.polyval(bottom[::-1], t))

        return worst(fit, approximation, points) / eps, origin, top, bottom

    origins = np.linspace(fit.low, fit.high, 3).astype(np.float32).astype(dtype)
    error, origin, top, bottom = min(map(rounded, origins), key=lambda found: found[0])
    print(f"{name} {dtype.__name__}: {count} terms, {float(error):.1f} ulps", file=sys.stderr)
    lists = (f"({', '.join(map(str, x))}{',' * (len(x) == 1)})" for x in (top, bottom))
    return f'("{name}", {np.finfo(dtype).bits}): ({float(origin)}, {", ".join(lists)}),'


def main():
    print('"""Rational functions, written by `tools/fit_coefficients.py`, which says of what."""\n')
    print("FITS: dict[tuple[str, int], tuple[float, tuple[float, ...], tuple[float, ...]]] = {")
    for name, fit in FITS.items():
        for dtype in np.float32, np.float64:
            line = fitted(name, fit, dtype)
            print(textwrap.fill(line, 100, initial_indent=" " * 4, subsequent_indent=" " * 8))
    print("}  # fmt: skip")
    print('"""By name and bits: the origin, and the numerator and denominator from degree 0 up."""')


if __name__ == "__main__":
    main()
