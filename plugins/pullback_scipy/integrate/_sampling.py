"""Integrating on NumPy's arrays, with a function that is quickest at many points at once."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from pullback_scipy._common import Array, ConvergenceError, scipy

Batched: TypeAlias = Callable[[Array], Array]
"""From a vector of points to a row of values for each."""

MARKS = 128
_NODES = 21  # of QUADPACK's rule
_MOST_BISECTIONS = 200
_ROUGHEST = 1e-5
"""The largest error of a derivative for which QUADPACK has not met the tolerance, as a share."""


class _Enough(Exception):
    """Ends a rehearsal."""


class Samples:
    """A function's values, by their points.

    QUADPACK asks for one value at a time, but which come next does not depend on it until a
    bisection is over. So a rehearsal on the known values and zeros shows a batch of them.
    """

    def __init__(self, at_each: Batched) -> None:
        self._at_each = at_each
        self._known: dict[float, Any] = {}
        self.asked: list[float] = []

    def __call__(self, x: float) -> Any:
        self.asked.append(x)
        if x not in self._known:
            self._known[x] = self._at_each(np.array([x]))[0]
        return self._known[x]

    def rehearse(self, integrate: Callable[[Callable[[float], Any]], Any], zero: Any) -> None:
        """Compute all the values that `integrate` will ask its function for."""
        missing: list[float] = []

        def guess(x: float) -> Any:
            if x not in self._known:
                missing.append(x)
                if self._known and len(missing) == 2 * _NODES:
                    raise _Enough
            return self._known.get(x, zero)

        while True:
            missing.clear()
            with contextlib.suppress(_Enough):
                integrate(guess)
            if not missing:
                return
            self._known.update(zip(missing, self._at_each(np.array(missing)), strict=True))

    def marks(self, otherwise: float) -> Array:
        """Give points that crowd where the samples do, from the first to the last."""
        points = np.unique(self.asked or [otherwise])
        count = min(math.ceil(len(points) / _NODES) + 1, MARKS)
        chosen = points[np.linspace(0, len(points) - 1, count).round().astype(int)]
        return np.pad(chosen, (0, MARKS - count), "edge")


@dataclasses.dataclass(frozen=True)
class Axis:
    """The variable `u` of an integral: `x` itself, or one that squeezes an infinite range."""

    origin: float | None

    @staticmethod
    def between(a: float, b: float) -> Axis:
        finite = [float(x) for x in (a, b) if np.isfinite(x)]
        return Axis(None if len(finite) == 2 else sum(finite))

    def u(self, x: Array) -> Array:
        if self.origin is None:
            return x
        return np.where(np.isinf(x), np.sign(x), (x - self.origin) / (1 + abs(x - self.origin)))

    def in_u(self, f: Batched) -> Batched:
        if (origin := self.origin) is None:
            return f

        def squeezed(u: Array) -> Array:
            room = np.maximum(1 - abs(u), np.finfo(float).epsneg)
            return f(origin + u / room) / room[:, None] ** 2  # type: ignore[no-any-return]

        return squeezed


@functools.cache
def _gauss_rules() -> tuple[Array, Array]:
    """Give nodes in (0, 1), and two rows of weights.

    One rule has a node in the middle. Or both would make the same error of a jump near there.
    """
    (fine, weights), (coarse, others) = map(np.polynomial.legendre.leggauss, (22, 15))
    return (np.r_[fine, coarse] + 1) / 2, scipy("linalg").block_diag(weights, others) / 2


def by_gauss(f: Batched, edges: Array) -> tuple[Array, Array, Array]:
    """Give the integrals over the pieces between the edges, their errors, and those of `abs(f)`."""
    (nodes, weights), widths = _gauss_rules(), np.diff(edges)[:, None]
    values = f((edges[:-1, None] + widths * nodes).ravel()).reshape(len(widths), len(nodes), -1)
    fine, coarse = (weights @ values * widths[..., None]).swapaxes(0, 1)
    return fine.sum(0), abs(fine - coarse).sum(0), (weights[0] @ abs(values) * widths).sum(0)


def by_quadpack(
    samples: Samples, column: int, atol: float, size: float, ends: Array, **options: Any
) -> float:
    """Integrate one column, whose absolute value has an integral of about `size`."""

    def integrate(f: Callable[[float], Any]) -> Any:
        return scipy("integrate").quad(
            lambda x: f(x)[column], *ends, full_output=True, epsabs=atol, epsrel=0, **options
        )

    options["limit"] = _MOST_BISECTIONS + len(options.get("points", ()))
    samples.rehearse(integrate, {column: 0.0})
    samples.asked.clear()
    value, _, info, *complaint = integrate(samples)
    # An extrapolated error is small even if the integral diverges. That of the pieces is not.
    errors = info["elist"][: info["last"]] if "elist" in info else np.inf
    if complaint and not np.sum(errors) <= _ROUGHEST * size + atol:
        raise ConvergenceError(" ".join(complaint[0].split()))
    return float(value)
