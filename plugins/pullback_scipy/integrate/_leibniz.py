"""An integral as an op, differentiated under the integral sign.

The value is SciPy's. Each derivative is the integral of another function, by the same op, so every
order follows. That function can be all but zero except at a narrow peak, as the slope of a steep
step is. So it is integrated piece by piece, between marks that crowd where the value's samples did.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback.extend import ArrayType
from pullback_scipy._callback import LatestResult, Witness, as_tensors, nudged, witnessed
from pullback_scipy._checked import checked
from pullback_scipy._common import Array, ConvergenceError, on_host, running, varying_only
from pullback_scipy._looping import python_loop
from pullback_scipy._ode._switches import moving_jump, smallest_jump
from pullback_scipy.integrate._sampling import MARKS, Axis, Batched, Samples, by_gauss, by_quadpack

_EPS = float(np.finfo(float).eps)


@dataclasses.dataclass(frozen=True)
class Request:
    """What the user has asked for, which the derivatives of an integral share."""

    caller: str
    device: str
    run: Callable[[Samples, float, float], Sequence[Any]]
    """Calls SciPy, and gives the value, its error, and whatever else was asked for."""
    rtol: float
    points: Sequence[float]
    weighting: dict[str, Any]
    """The arguments of `quad` that give a weight, if there is one."""
    tracked_limits: tuple[bool, bool]
    is_traced: bool
    smoothness: float
    """How many of the function's derivatives, from the 0th, need no search for jumps."""
    witness: Witness
    latest: LatestResult


@dataclasses.dataclass(frozen=True, eq=False)
class Integrand:
    """`function(x, *inputs)`, which has derivatives in the first `tracked` of its inputs."""

    request: Request
    function: Callable[..., Tensor]
    result: ArrayType
    tracked: int
    parent: Integrand | None = None
    """What it is a derivative of. Its inputs are a direction, and then those of the parent."""

    @property
    def order(self) -> int:
        return 0 if self.parent is None else self.parent.order + 1

    def pulled(self, like: Sequence[Tensor]) -> Integrand:
        """The gradients in the tracked inputs, joined, for a gradient of the result."""

        def gradients(x: Tensor, g: Tensor, *inputs: Tensor) -> Tensor:
            varied, fixed = inputs[: self.tracked], inputs[self.tracked :]
            parts = pb.vjp(lambda *varied: self.function(x, *varied, *fixed), *varied)[1](g)
            return pb.concatenate([part.reshape(-1) for part in parts], dtype=result.dtype)

        result = ArrayType((sum(x.size for x in like),), pb.result_type(np.float64, *like))
        return Integrand(self.request, gradients, result, 1 + self.tracked, self)

    def pushed(self, positions: Sequence[int]) -> Integrand:
        """The tangent of the result, for tangents of the inputs at these positions."""

        def tangent(x: Tensor, *given: Tensor) -> Any:
            along, inputs = given[: len(positions)], given[len(positions) :]
            of_varied = varying_only(functools.partial(self.function, x), inputs, positions)
            return pb.jvp(of_varied, [inputs[i] for i in positions], along)[1]

        return Integrand(self.request, tangent, self.result, len(positions) + self.tracked, self)

    def on_arrays(self, inputs: Sequence[Array]) -> Batched:
        device = self.request.device
        tensors = as_tensors(inputs, device)

        def at(x: Tensor) -> Tensor:
            return self.function(x, *tensors)

        def at_each(points: Array) -> Array:
            xs = pb.tensor(points, np.float64, device)
            if self.request.is_traced and len(points) > 1:
                return pb.vmap(at)(xs).numpy().copy()
            return np.array([at(x).numpy() for x in xs])

        return at_each

    def on_reals(self, inputs: Sequence[Array]) -> Batched:
        """Each point's values are one real row."""
        at_each = self.on_arrays(inputs)
        return lambda points: _reals(at_each(points)).reshape(len(points), -1)


def _reals(x: Array) -> Array:
    return np.ascontiguousarray(x, np.result_type(x, np.float64)).ravel().view(np.float64)


def _from_reals(numbers: Array, like: Array | ArrayType) -> Array:
    return numbers.view(np.result_type(like.dtype, np.float64)).reshape(like.shape)


@pb.op(name="scipy.integral", fixed_shape=True)
def integral(
    a: Array, b: Array, marks: Array, *inputs: Array, integrand: Integrand
) -> tuple[Tensor, ...]:
    """Give the integral, its error, and the marks: those of a value's samples, or those given."""
    request, ends = integrand.request, np.array([on_host(a), on_host(b)])
    inputs, marks, error = (*map(on_host, inputs),), on_host(marks), 0
    with running(request.caller, request.device), np.errstate(all="ignore"):
        request.witness.confirm()
        if integrand.parent is None:
            samples = Samples(integrand.on_arrays(inputs))
            value, error, *_ = request.latest.note(request.run(samples, *ends))
            marks = samples.marks(otherwise=ends[0])
            beside = [nudged(x).astype(x.dtype) for x in inputs[: integrand.tracked]]
            for_witness = *beside, *inputs[len(beside) :]
            request.witness.observe([(x, *for_witness) for x in np.unique(marks)], request.device)
        else:
            value = _derivative(integrand, integrand.parent, ends, np.unique(marks), inputs)
    value = np.broadcast_to(value, integrand.result.shape)
    kinds = _types(integrand=integrand)
    results = zip((value, np.r_[np.real(error), np.imag(error)], marks), kinds, strict=True)
    return tuple(pb.tensor(x, kind.dtype, request.device) for x, kind in results)


@integral.shape
def _types(*_: ArrayType, integrand: Integrand) -> list[ArrayType]:
    return [integrand.result, ArrayType((2,), np.float64), ArrayType((MARKS,), np.float64)]


def _derivative(
    integrand: Integrand, parent: Integrand, ends: Array, marks: Array, inputs: Sequence[Array]
) -> Array | float:
    request, count = integrand.request, integrand.tracked - parent.tracked
    if ends[0] == ends[1] or len(marks) < 2:
        return 0.0
    scale = max(abs(x).max(initial=0) for x in inputs[:count])
    if scale == 0 or not np.isfinite(scale) or np.isnan(ends).any():
        return 0.0 if scale == 0 else np.nan
    if request.weighting:
        axis, edges = Axis(None), marks
    else:
        axis = Axis.between(*ends)
        inner = np.clip([*marks[1:-1], *request.points, axis.origin or ends[0]], *sorted(ends))
        edges = np.unique(axis.u(np.r_[ends, inner]))
    own = inputs[count:]
    parent_size = by_gauss(axis.in_u(parent.on_reals(own)), edges)[2]
    if parent.order >= request.smoothness:
        _refuse_moving_jumps(parent, own, axis, axis.u(marks), parent_size / np.ptp(edges))

    # Below this, a derivative may be nothing but the rounding of terms that cancel.
    largest = max(abs(x).max(initial=1) for x in own[: parent.tracked])
    noise = 1e3 * _EPS * scale * parent_size.max(initial=0) / largest
    try:
        totals = _integrals(request, axis.in_u(integrand.on_reals(inputs)), ends, edges, noise)
    except ConvergenceError as error:
        raise ConvergenceError(
            f"{request.caller} could not integrate the derivative of its function from {ends[0]:g} "
            f"to {ends[1]:g}. {error} If a singularity moves, remove it by a change of variable."
        ) from None
    return _from_reals(totals, integrand.result)


def _integrals(request: Request, f: Batched, ends: Array, edges: Array, noise: float) -> Array:
    """Take one pass for all the columns, and leave to QUADPACK those that need more."""

    def finite(points: Array) -> Array:
        if not np.isfinite(values := f(points)).all():
            raise ConvergenceError("It is not finite.")
        return values

    totals, errors, sizes = by_gauss(finite, edges)
    atols, samples = request.rtol * sizes + noise + np.finfo(float).tiny, Samples(finite)
    if not request.weighting:
        pieces = {"ends": edges[[0, -1]], "points": edges[1:-1]}
        for n in np.flatnonzero(errors > atols).tolist():
            totals[n] = by_quadpack(samples, n, atols[n], sizes[n], **pieces)
        return totals * np.sign(ends[1] - ends[0])  # type: ignore[no-any-return]
    for n, peak in enumerate(abs(finite(edges)).max(axis=0)):  # a weight allows no pieces
        totals[n] = by_quadpack(samples, n, atols[n], sizes[n], ends, **request.weighting)
        if peak > 10 * max(abs(samples(x)[n]) for x in [*samples.asked]) + noise:
            raise ConvergenceError("It has a narrow peak. Write the weight into the function.")
    return totals


def _refuse_moving_jumps(
    integrand: Integrand, inputs: Sequence[Array], axis: Axis, marks: Array, typical: Array
) -> None:
    varied, fixed = inputs[: integrand.tracked], inputs[integrand.tracked :]
    parts = [*map(_reals, varied)]
    cuts = np.cumsum([len(part) for part in parts])[:-1]

    def values(u: Array, _: Array, p: Array) -> Array:
        pairs = zip(np.split(p, cuts), varied, strict=True)
        moved = [_from_reals(part, x).astype(x.dtype) for part, x in pairs]
        return axis.in_u(integrand.on_reals([*moved, *fixed]))(u)

    def has_jump(edges: Array) -> bool:
        floor = smallest_jump(np.finfo(float).tiny, np.ones(len(edges) - 1), typical)
        found = moving_jump(
            python_loop, values, lambda u: np.zeros((len(u), 0)), edges[:-1], edges[1:],
            np.concatenate(parts), floor, nudge,
        )  # fmt: skip
        return bool(np.isfinite(found).any())

    nudge = max(1e-9, *(100 * np.finfo(x.dtype).eps for x in varied))
    # A batch goes in lockstep, which pays only if the function takes all its points at once.
    batches = [marks] if integrand.request.is_traced else np.c_[marks[:-1], marks[1:]]
    if any(map(has_jump, batches)):
        raise pb.errors.RuleError(
            f"{integrand.request.caller}: the function jumps (or, for a second derivative, has a "
            "kink) at a place that depends on a parameter. The derivative would lack that term. "
            "Give that place in points, as a tensor, or split the integral there."
        )


# The rules


def _at_limit(
    integrand: Integrand, limit: Tensor, other: Tensor, total: Tensor, inputs: Sequence[Tensor]
) -> Tensor:
    """Give the function just inside a limit, where the user may have split it at a jump."""
    is_finite = pb.isfinite(limit)
    limit = pb.where(is_finite, limit, pb.where(pb.isfinite(other), other + pb.sign(limit), 0))
    room = abs(other - limit)
    unit = 4 * _EPS * pb.maximum(abs(limit), 1e-3 * pb.minimum(room, 1))
    nearest, near, far = (
        integrand.function(limit + pb.sign(other - limit) * pb.minimum(n * unit, room / 2), *inputs)
        for n in (1, 1e3, 1e9)
    )
    rounding = 1e-9 * (abs(nearest) + abs(total) / pb.where(room > 0, room, 1))
    has_limit = ~(abs(near - nearest) > 1e-2 * abs(far - nearest) + rounding) | ~is_finite
    message = (
        f"{integrand.request.caller}: the function, or for a second derivative its slope, is "
        "singular at a limit that moves. Remove that by a change of variable, such as x = b sin(u)."
    )
    value = checked(pb.where(is_finite, nearest, 0), has_limit, pb.errors.RuleError, message)
    return witnessed(value, witness=integrand.request.witness)


@integral.backward
def _(g: Any, out: Any, a: Tensor, b: Tensor, inputs: Any, integrand: Integrand) -> Any:
    (g, *_), (total, _, marks), varied = g, out, inputs[: integrand.tracked]
    for_limits: list[Tensor | None] = [None, None]
    for n, (limit, other, sign) in enumerate([(a, b, -1), (b, a, 1)]):
        if integrand.request.tracked_limits[n]:
            value = _at_limit(integrand, limit, other, total, inputs)
            for_limits[n] = sign * pb.real(pb.sum(g * pb.conj(value)))
    gradients = []
    if varied:
        joined = integral(a, b, marks, g, *inputs, integrand=integrand.pulled(varied))[0]
        parts = pb.split(joined, np.cumsum([math.prod(x.shape) for x in varied])[:-1])
        gradients = [part.reshape(x.shape) for part, x in zip(parts, varied, strict=True)]
    return *for_limits, None, *gradients, *[None] * (len(inputs) - len(varied))


@integral.tangent
def _(
    tangents: Any, out: Any, a: Tensor, b: Tensor, _: Tensor, *inputs: Tensor, integrand: Integrand
) -> Any:
    (total, _, marks), change = out, pb.zeros_like(out[0])
    for n, (limit, other, sign) in enumerate([(a, b, -1), (b, a, 1)]):
        if tangents[n] is not None:
            change = change + sign * tangents[n] * _at_limit(integrand, limit, other, total, inputs)
    along = {i: t for i, t in enumerate(tangents[3:][: integrand.tracked]) if t is not None}
    if along:
        pushed = integrand.pushed([*along])
        change = change + integral(a, b, marks, *along.values(), *inputs, integrand=pushed)[0]
    return change, None, None
