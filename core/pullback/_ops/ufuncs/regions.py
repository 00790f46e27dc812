"""Writing a rule whose usual formula fails somewhere: at a pole, far out, or at infinity."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback._base.mode import get_mode
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor
from pullback._primitives.basic import choose_where, surely_nowhere


def saturates(p: Tensor) -> bool:
    """Whether a probability may be so near 1 that `1 - p` has lost digits."""
    return not surely_nowhere(p.real > 0.99)


def piecewise(
    condition: Tensor,
    special: Callable[..., Any],
    usual: Callable[..., Any],
    *inputs: Any,
    harmless: float = 2,
) -> Any:
    """`special(*inputs)` where the condition holds, and `usual(*inputs)` elsewhere.

    Each formula gets the `harmless` number in the other's place, at which it should be quick.
    """
    if surely_nowhere(condition):
        return usual(*inputs)
    return choose_where(
        condition,
        special(*(choose_where(condition, x, harmless) for x in inputs)),
        usual(*(choose_where(condition, harmless, x) for x in inputs)),
    )


def levelling_off(slope: Callable[[Tensor, Tensor], Any]) -> Callable[[Tensor, Tensor], Any]:
    """Make the rule of a function that is flat at infinity, where `slope(g, x)` gives 0.

    The slope's own derivatives would be `0 * inf` there, but only a recorded rule has any.
    """

    def rule(g: Tensor, x: Tensor) -> Any:
        if not get_mode().recording or surely_nowhere(far := abs(x) == math.inf):
            return slope(g, x)
        return choose_where(far, 0, slope(g, choose_where(far, 2, x)))

    return rule


def in_double(g: Tensor, *operands: Any) -> list[Tensor]:
    """Give a rule's operands in double precision, for a formula that loses digits."""
    return [convert(x, g.device, np.promote_types(g.dtype, np.float64)) for x in operands]
