"""A system of equations, and how the user has asked for it to be solved."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any

import pullback as pb
from pullback import Tensor
from pullback_scipy._callback import Witness
from pullback_scipy._closures import Reordered

FEW_UNKNOWNS = 16
"""Up to here, a dense Jacobian is the quickest way even for a batch."""
SOME_UNKNOWNS = 500
"""Up to here, one system on the CPU is solved before a loop for it could be compiled."""
MOST_DENSE_UNKNOWNS = 10_000

NEWTON = "newton"


def usual_method(caller: str) -> str:
    return {"fixed_point": "iteration", "argmin": "bfgs"}.get(caller, "hybr")


class Status(enum.IntEnum):
    """How an iteration has ended. A compiled loop cannot raise, so it gives one of these."""

    SOLVED = 0
    UNSETTLED = enum.auto()
    SINGULAR = enum.auto()
    INDEFINITE = enum.auto()
    INACCURATE = enum.auto()
    DRIFTS = enum.auto()
    JUMPS = enum.auto()


@dataclasses.dataclass(frozen=True)
class Problem:
    """`residual(x, *inputs)` is zero at the solution, a real vector.

    It holds no tensor, and two are equal if one compiled loop serves both.
    """

    caller: str
    function: Reordered
    """The residual, or for `argmin` the objective."""
    size: int
    device: str
    tracked: int
    """How many of the inputs, which come first, have derivatives."""
    arity: int
    method: str
    tol: float
    most_steps: int
    most_products: int
    options: dict[str, Any] | None = dataclasses.field(compare=False)
    """Those for SciPy."""
    witness: Witness = dataclasses.field(compare=False)

    @property
    def is_minimum(self) -> bool:
        return self.caller == "argmin"

    @property
    def is_traced(self) -> bool:
        return self.function.program is not None

    @property
    def names_scipy(self) -> bool:
        """Whether the user has asked for a search that only SciPy has."""
        return bool(self.options) or self.method not in (NEWTON, usual_method(self.caller))

    @property
    def suits_loops(self) -> bool:
        """Whether compiled loops can serve, and are not second to a dense Jacobian.

        An op that is not pure cannot be compiled, and may have only a first derivative.
        """
        return self.function.is_pure or (self.is_traced and self.size > MOST_DENSE_UNKNOWNS)

    @property
    def needs_loops(self) -> bool:
        """Whether they are better even for a single system."""
        return self.suits_loops and (self.size > SOME_UNKNOWNS or self.device != "cpu")

    def residual(self, x: Tensor, *inputs: Tensor) -> Tensor:
        function = pb.grad(self.function) if self.is_minimum else self.function
        return function(x, *inputs)  # type: ignore[no-any-return]

    def linearised(
        self, x: Tensor, inputs: Sequence[Tensor], *, transposed: bool = False
    ) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Give the residual, and a product with its Jacobian that does not compute it again."""
        value, pull = pb.vjp(lambda x: self.residual(x, *inputs), x)
        if transposed or self.is_minimum:
            return value, lambda v: pull(v)[0]
        push = pb.vjp(lambda v: pull(v)[0], pb.zeros_like(x))[1]
        return value, lambda v: push(v)[0]

    def with_jacobian(self, x: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        if self.size == 1:
            value, product = self.linearised(x, inputs, transposed=True)
            return value, product(pb.ones_like(x))[None]
        return self.residual(x, *inputs), pb.jacobian(self.residual)(x, *inputs)
