"""`scipy.integrate`, for tensors.

- `_rules`: the rules on fixed samples.
- `_adaptive`: `quad` and its kin. `_leibniz` has their op and its rules, and `_sampling` its sums.
- `_ivp`: `solve_ivp` and `odeint`.
"""

from pullback_scipy.integrate._adaptive import dblquad, nquad, quad, quad_vec, tplquad
from pullback_scipy.integrate._ivp import odeint, solve_ivp
from pullback_scipy.integrate._rules import (
    cumulative_simpson,
    cumulative_trapezoid,
    fixed_quad,
    romb,
    simpson,
    trapezoid,
)

__all__ = [
    "cumulative_simpson", "cumulative_trapezoid", "dblquad", "fixed_quad", "nquad", "odeint",
    "quad", "quad_vec", "romb", "simpson", "solve_ivp", "tplquad", "trapezoid",
]  # fmt: skip
