"""Jumps in an ODE's rate. One that moves with the state or a parameter adds to the derivative.

No rule gives that term, since a step function has gradient 0. So such a jump is looked for, and
refused. Within one of the solver's steps, the seventh differences of a smooth rate are tiny, and
fall 128 times with each halving. Those of a jump stay.

As in `_crossings`, the search runs on arrays or is traced, and leading axes are a batch.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

import pullback as pb
from pullback.extend import Equation, Program
from pullback_scipy._looping import Loop, Values, repeat

_NUDGE = 1e-9
_GAPS = 8
_HALVINGS = 45
_SMALLEST_SHARE = 1e-6  # of the largest rate. A jump below it could be rounding.
# Two differences: a single one would vanish at a tie, halfway up a jump, in the middle.
_DIFFERENCES = np.diff(np.eye(_GAPS + 1), _GAPS - 1, axis=0)

_SMOOTH = {
    "add", "subtract", "multiply", "negative", "positive", "square", "copy", "identity", "where",
    "exp", "expm1", "sin", "cos", "sinh", "cosh", "tanh", "arctan", "expit", "softplus", "erf",
    "real", "imag", "conjugate", "make_complex", "astype",
}  # fmt: skip
_CONTINUOUS = {"absolute", "maximum", "minimum", "max", "min", "relu", "sqrt", "euclidean_norm"}


def smoothness(program: Program) -> float:
    """Count the derivatives of `program(t, y, ...)`, from the 0th, that surely have no jump."""
    reached, least = set(program.inputs[:2]), math.inf
    for equation in program.equations:
        if not (reached.isdisjoint(equation.inputs) and equation.op.trusted):
            least = min(least, _smoothness_of(equation, reached))
            reached.update(equation.outputs)
    return least


def _smoothness_of(equation: Equation, varying: set[int]) -> float:
    op, last = equation.op, equation.operand_types[-1:]
    if not op.trusted or any(x.dtype.kind not in "fc" for x in equation.result_types):
        return 0
    if op.name in _SMOOTH or op.kind in ("linear", "bilinear", "rearrange"):
        return math.inf
    if op.name == "power" and last[0] in range(10):
        return math.inf
    # A quotient can jump where its divisor vanishes, as `v / abs(v)` does.
    if op.name == "divide" and (np.isscalar(last[0]) or equation.inputs[-1] not in varying):
        return math.inf
    return 1 if op.name in _CONTINUOUS else 0


def smallest_jump(atol: Values, span: Values, largest_rate: Values) -> Values:
    """Give, for each entry of the rate, the smallest jump that matters."""
    return np.maximum(atol / span[..., None], _SMALLEST_SHARE * largest_rate)


def moving_jump(
    loop: Loop,
    rate: Callable[[Values, Values, Values], Values],
    state_at: Callable[[Values], Values],
    start: Values,
    end: Values,
    p: Values,
    floor: Values,
    nudge: float = _NUDGE,
) -> Values:
    """Give a time in the step at which `rate(t, y, p)` has a jump that moves, or else infinity.

    Args:
        floor: From `smallest_jump`. If the rate has more entries, those are ignored.
        nudge: By what share `y` and `p` are changed, to see whether a jump moves.
    """
    *batch, size = floor.shape

    def rows(count: int, rate_for: Callable[[Values], Values], is_needed: Values = True) -> Values:
        def fill(n: Values, found: Values) -> Values:
            found[..., n, :] = rate_for(n)[..., :size]
            return found

        return repeat(loop, count * is_needed, fill, np.zeros((*batch, count, size)))

    def samples(first: Values, gap: Values, count: int) -> Values:
        def rate_for(n: Values) -> Values:
            t = np.minimum(first + n * gap, end)
            return rate(t, state_at(t), p)

        found = rows(count, rate_for)
        return np.where(found == found, found, 0)  # right on its jump, `v / abs(v)` is NaN

    def roughness(rates: Values) -> Values:
        return (abs(_DIFFERENCES @ rates) / floor[..., None, :]).max(axis=(-2, -1))

    def keep_rougher_half(state: tuple[Values, ...]) -> tuple[Values, ...]:
        halvings, is_rough, first, gap, rates = state
        pairs = np.stack([rates[..., :-1, :], samples(first + gap / 2, gap, _GAPS)], axis=-2)
        finer = np.concatenate([pairs.reshape(*batch, 2 * _GAPS, size), rates[..., -1:, :]], -2)
        early, late = finer[..., : _GAPS + 1, :], finer[..., _GAPS:, :]
        is_late = roughness(late) > roughness(early)
        rates = np.where(is_late[..., None, None], late, early)
        first = np.where(is_late, first + gap * (_GAPS // 2), first)
        return halvings + 1, is_rough & (roughness(rates) > 1), first, gap / 2, rates

    rates = samples(start, gap := (end - start) / _GAPS, _GAPS + 1)
    _, is_rough, t, _, _ = loop(
        lambda state: (state[0] < _HALVINGS) & state[1].any(),
        keep_rougher_half,
        (np.int64(0), roughness(rates) > 1, start, gap, rates),
    )

    def nudged_rate(n: Values) -> Values:
        """Each entry moves by another share, so that no two cancel."""
        y, by = state_at(t), (n - 2 + (n >= 2)) * nudge
        shares = np.split(np.linspace(0.5, 1, y.shape[-1] + p.shape[-1]), [y.shape[-1]])
        pairs = zip((y, p), shares, strict=True)
        return rate(t, *(np.where(x == 0, by * own, x * (1 - by * own)) for x, own in pairs))

    # A switch that moves lies between the two small nudges, and nothing happens beyond.
    beside = rows(4, nudged_rate, is_rough.any())
    below, across, above = (abs(beside[..., n + 1, :] - beside[..., n, :]) for n in range(3))
    moves = (across > floor) & (np.maximum(below, above) < across / 100)
    return np.where(is_rough & moves.any(axis=-1), t, np.inf)


def refusal(caller: str, t: float) -> pb.errors.RuleError:
    return pb.errors.RuleError(
        f"{caller}: the rate jumps at t={t:.6g} (or, for a second derivative, has a kink), and "
        "where it does depends on the state or a parameter. The derivative would lack that term. "
        "Smooth the switch, or solve up to it with a terminal event, and on from there."
    )
