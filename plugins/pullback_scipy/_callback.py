"""Calling the user's function from SciPy, and noticing if it changes before its derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array

_CALLS_BEFORE_COMPILING = 30
"""About as many calls as a trace costs, so that a short solve does not pay for one."""


def as_tensors(arrays: Sequence[Any], device: str = "cpu") -> list[Tensor]:
    return [pb.tensor(array, device=device) for array in arrays]


class Callback:
    """A function from tensors to one tensor, for SciPy to call.

    Args:
        jit: Compile it once it has been called often. Only a traced function may be.
    """

    def __init__(self, function: Callable[..., Any], *, jit: bool) -> None:
        self.function, self._calls = function, 0
        self._compiled = pb.jit(function, pure=True) if jit else function

    def on_arrays(self, *fixed: Any, device: str = "cpu") -> Callable[..., Array]:
        """Give a function of the leading arguments, as NumPy arrays, with the last ones fixed."""
        constants = as_tensors(fixed, device)

        def call(*arrays: Any) -> Array:
            self._calls += 1
            function = self._compiled if self._calls > _CALLS_BEFORE_COMPILING else self.function
            return np.array(function(*as_tensors(arrays, device), *constants).numpy())

        return call


class Witness:
    """Notices that a function which could not be traced is no longer the one that was solved.

    A derivative runs its Python again. By then a loop variable or an array that it closes over
    may have another value, and the derivative would be that of another problem.
    """

    def __init__(self, caller: str, function: Callable[..., Any], *, is_traced: bool) -> None:
        self._caller, self._function = caller, function
        self._is_needed = not is_traced
        self._seen: list[tuple[list[Tensor], Array]] = []

    def observe(self, points: Sequence[Sequence[Any]], device: str = "cpu") -> None:
        """Note the function's values at these arguments, unless some are noted already."""
        if self._is_needed and not self._seen:
            copies = [as_tensors(point, device) for point in points]
            self._seen = [(point, self._value_at(point)) for point in copies]

    def confirm(self) -> None:
        for point, before in self._seen:
            size = abs(before[np.isfinite(before)]).max(initial=0)
            if not np.allclose(self._value_at(point), before, 0, 1e-8 * size, equal_nan=True):
                raise pb.errors.RuleError(
                    f"{self._caller}: the function now gives other values than when it was first "
                    "solved. It must be deterministic, and what it closes over (a loop variable, "
                    "say) must not change. Pass what changes in args."
                )

    def _value_at(self, point: list[Tensor]) -> Array:
        with pb.device(point[0].device), np.errstate(all="ignore"):
            return np.array(self._function(*point).numpy())


@pb.op(name="scipy.witnessed")
def witnessed(x: Array, *, witness: Witness) -> Array:
    """Give `x` if the function is unchanged. This is how a rule asks: it may not read values."""
    witness.confirm()
    return x


witnessed.backward(x=lambda g: g)
witnessed.batch(lambda mapped, x, *, witness: x)


def nudged(x: Array, by: float = 1e-6) -> Array:
    """Give a point close by, at which no term vanishes by a zero or by symmetry."""
    shares = by * np.linspace(0.5, 1, x.size).reshape(x.shape)
    return np.where(x == 0, shares, x * (1 - shares))


class LatestResult:
    """Carries what SciPy says of a call, which no tensor can hold, out of an op's forward."""

    def __init__(self) -> None:
        self._calls, self._result = 0, None

    def note(self, result: Any) -> Any:
        self._calls, self._result = self._calls + 1, result
        return result

    def get(self) -> Any:
        """Give None under `vmap` and `jit`, where the op stands for many calls."""
        return self._result if self._calls == 1 and not pb.is_compiling() else None
