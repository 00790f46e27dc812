"""Cubic interpolants. Each chooses a slope at every knot, and the pieces follow from those."""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._operands import floating, tensor_like
from pullback_scipy._shapes import trailing
from pullback_scipy.interpolate._piecewise import PPoly
from pullback_scipy.interpolate._samples import finite, increasing, samples, solved

_NAMED_ENDS = {"clamped": (1, 0), "natural": (2, 0)}


class _Knots:
    """Checked samples with their axis first, the gaps between them, and the secants' slopes."""

    def __init__(self, x: Any, y: Any, axis: int) -> None:
        x, y, self.axis = samples(x, y, axis, 2)
        self.x, self.y = increasing(finite(x, "x")), finite(y, "y")
        self.gaps = trailing(pb.diff(self.x), y.ndim)
        self.secants = pb.diff(self.y, axis=0) / self.gaps

    def real(self, caller: str) -> _Knots:
        if self.y.dtype.kind == "c":
            raise ValueError(f"`{caller}` only works with real values for `y`.")
        return self


class CubicHermiteSpline(PPoly):
    """The cubic pieces that have the given values and slopes at the knots."""

    def __init__(self, x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> None:
        x, y, dydx = floating(x, y, dydx)
        if y.shape != dydx.shape:
            raise ValueError("The shapes of `y` and `dydx` must be identical.")
        self._join(_Knots(x, y, axis), pb.moveaxis(finite(dydx, "dydx"), axis, 0), extrapolate)

    def _join(self, knots: _Knots, slopes: Tensor, extrapolate: Any) -> None:
        left, gaps = slopes[:-1], knots.gaps
        bend = (left + slopes[1:] - 2 * knots.secants) / gaps
        c = pb.stack([bend / gaps, (knots.secants - left) / gaps - bend, left, knots.y[:-1]])
        self._hold(c, knots.x, extrapolate, knots.axis)


class CubicSpline(CubicHermiteSpline):
    """The interpolant of cubic pieces whose second derivative is continuous."""

    def __init__(
        self, x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
    ) -> None:
        ends = (bc_type, bc_type) if isinstance(bc_type, str) else tuple(bc_type)
        if len(ends) != 2:
            raise ValueError("`bc_type` must have 2 elements, for the start and for the end.")
        x, y, *_ = floating(x, y, *(end[1] for end in ends if _is_given(end)))
        knots = _Knots(x, y, axis)
        if isinstance(bc_type, str) and bc_type == "periodic":
            self._join(knots, _periodic(knots), "periodic" if extrapolate is None else extrapolate)
        else:
            self._join(knots, _smoothest(knots, ends), extrapolate)


def _is_given(end: Any) -> bool:
    if isinstance(end, str):
        return False
    if not (isinstance(end, tuple | list) and len(end) == 2 and end[0] in (1, 2)):
        raise ValueError("A derivative in `bc_type` is a pair (order, value), of order 1 or 2.")
    return True


def _inner_rows(gaps: Tensor, secants: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Equate second derivatives at each inner knot: factors of three slopes, and right sides."""
    before, after = gaps[:-1], gaps[1:]
    right = 3 * (after * secants[:-1] + before * secants[1:])
    return after.ravel(), 2 * (before + after).ravel(), before.ravel(), right


def _end_row(end: Any, gaps: Tensor, secants: Tensor, side: int, is_free: bool) -> list[Any]:
    """Give the factors of an end's slope and of its neighbour's, and the right side.

    Args:
        gaps: These and the secants count from that end.
        is_free: The other end is "not-a-knot" too.
    """
    if isinstance(end, str) and end == "not-a-knot":
        if len(gaps) == 1:  # a straight end
            return [1, 0, secants[0]]
        if len(gaps) == 2 and is_free:  # a parabola
            return [1, 1, 2 * secants[0]]
        near, far = gaps[0], gaps[1]
        right = ((3 * near + 2 * far) * far * secants[0] + near**2 * secants[1]) / (near + far)
        return [far.reshape(()), (near + far).reshape(()), right]
    if isinstance(end, str) and end not in _NAMED_ENDS:
        raise ValueError(f'bc_type={end!r} is not allowed. "periodic" serves both ends at once.')
    order, value = _NAMED_ENDS[end] if isinstance(end, str) else end
    value = tensor_like(secants, value)
    if not isinstance(end, str) and value.shape != secants.shape[1:]:
        raise ValueError(f"a derivative in `bc_type` must have the shape {secants.shape[1:]}")
    if order == 1:
        return [1, 0, pb.broadcast_to(value, secants.shape[1:])]
    return [2, 1, 3 * secants[0] + side * value * gaps[0] / 2]


def _tridiagonal(below: Tensor, diagonal: Tensor, above: Tensor) -> Tensor:
    return pb.stack([pb.pad(above, (1, 0)), diagonal, pb.pad(below, (0, 1))])


def _smoothest(knots: _Knots, ends: tuple[Any, ...]) -> Tensor:
    gaps, secants = knots.gaps, knots.secants
    is_free = all(isinstance(end, str) and end == "not-a-knot" for end in ends)
    first, last = (
        [
            tensor_like(gaps, entry)[None]
            for entry in _end_row(end, gaps[::-side], secants[::-side], side, is_free)
        ]
        for end, side in zip(ends, (-1, 1), strict=True)
    )
    below, diagonal, above, right = _inner_rows(gaps, secants)
    band = _tridiagonal(
        pb.concatenate([below, last[1]]),
        pb.concatenate([first[0], diagonal, last[0]]),
        pb.concatenate([first[1], above]),
    )
    return solved(band, pb.concatenate([first[2], right, last[2]]))


def _periodic(knots: _Knots) -> Tensor:
    """The inner slopes are affine in the one at both ends, which its own equation then gives."""
    y, eps = knots.y, max(1e-15, 4 * float(np.finfo(knots.y.dtype).eps))
    message = 'The first and last values of `y` must be identical when bc_type="periodic".'
    secants = checked(knots.secants, pb.isclose(y[0], y[-1], eps, eps), ValueError, message)
    if len(secants) == 1:
        return pb.concatenate([secants, secants])
    closed = (pb.concatenate([x, x[:1]]) for x in (knots.gaps, secants))
    below, diagonal, above, right = _inner_rows(*closed)
    band, count = _tridiagonal(below[1:-1], diagonal[:-1], above[:-2]), len(secants) - 1
    coupling = pb.pad(below[:1], (0, count - 1)) + pb.pad(above[-2:-1], (count - 1, 0))
    free, response = solved(band, right[:-1]), solved(band, coupling)
    end = (right[-1] - below[-1] * free[-1] - above[-1] * free[0]) / (
        diagonal[-1] - below[-1] * response[-1] - above[-1] * response[0]
    )
    return pb.concatenate([end[None], free - trailing(response, y.ndim) * end, end[None]])


def _monotone_end(gaps: Tensor, secants: Tensor) -> Tensor:
    near, far = gaps[:1], gaps[1:2]
    first, second = secants[:1], secants[1:2]
    slope = ((2 * near + far) * first - near * second) / (near + far)
    overshoots = (pb.sign(first) != pb.sign(second)) & (abs(slope) > 3 * abs(first))
    return pb.where(pb.sign(slope) != pb.sign(first), 0, pb.where(overshoots, 3 * first, slope))


class PchipInterpolator(CubicHermiteSpline):
    """Cubic pieces that are monotone wherever the samples are."""

    def __init__(self, x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> None:
        knots = _Knots(x, y, axis).real("PchipInterpolator")
        gaps, secants = knots.gaps, knots.secants
        if len(gaps) == 1:
            self._join(knots, pb.concatenate([secants, secants]), extrapolate)
            return
        goes_on = pb.sign(secants[:-1]) * pb.sign(secants[1:]) > 0
        before, after = (pb.where(goes_on, m, 1) for m in (secants[:-1], secants[1:]))
        u, v = 2 * gaps[1:] + gaps[:-1], gaps[1:] + 2 * gaps[:-1]
        inner = pb.where(goes_on, (u + v) / (u / before + v / after), 0)
        first, last = (_monotone_end(gaps[::step], secants[::step]) for step in (1, -1))
        self._join(knots, pb.concatenate([first, inner, last]), extrapolate)


def pchip_interpolate(xi: Any, yi: Any, x: Any, der: Any = 0, axis: int = 0) -> Any:
    """Evaluate a `PchipInterpolator`, or a list of its derivatives."""
    curve = PchipInterpolator(xi, yi, axis)
    return [curve(x, nu) for nu in der] if np.ndim(der) else curve(x, der)


class Akima1DInterpolator(CubicHermiteSpline):
    """Cubic pieces whose slopes lean to the side on which the secants change less."""

    def __init__(
        self, x: Any, y: Any, axis: int = 0, *, method: str = "akima", extrapolate: Any = None
    ) -> None:
        if method not in ("akima", "makima"):
            raise NotImplementedError(f'method must be "akima" or "makima", not {method!r}')
        knots = _Knots(x, y, axis).real("Akima1DInterpolator")
        m = knots.secants
        for _ in range(2):
            near = min(len(m), 2) - 1
            m = pb.concatenate([2 * m[:1] - m[near], m, 2 * m[-1:] - m[-1 - near]])
        change = abs(pb.diff(m, axis=0))
        if method == "makima":
            change = change + abs(m[1:] + m[:-1]) / 2
        both = change[2:] + change[:-2]
        is_bent = both > 1e-9 * both.max(initial=0)
        leaning = m[1:-2] + change[:-2] / pb.where(is_bent, both, 1) * (m[2:-1] - m[1:-2])
        slopes = pb.where(is_bent, leaning, (m[3:] + m[:-3]) / 2)
        self._join(knots, slopes, False if extrapolate is None else extrapolate)
