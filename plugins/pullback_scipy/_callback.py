"""The user's function, as an op's forward calls it: on raw arrays, many times, and again later."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback_scipy._common import Array, running

_CALLS_BEFORE_COMPILING = 30
"""About as many calls as a trace costs, so that a short solve does not pay for one."""


def _as_tensors(arrays: Sequence[Any]) -> list[pb.Tensor]:
    return [pb.tensor(array, device="cpu") for array in arrays]


class Callback:
    """A function from tensors to one tensor. Once it has been called often, it is compiled.

    Each call of a solver makes its own, so no trace outlives a change of the Python state.
    """

    def __init__(self, function: Callable[..., Any], *, jit: bool = True) -> None:
        self.function = function
        self._calls, self._traces = 0, 0
        self._compiled = pb.jit(self._trace, pure=True) if jit else None

    def _trace(self, *tensors: pb.Tensor) -> Any:
        self._traces += 1
        return self.function(*tensors)

    def on_arrays(self, *fixed: Array) -> Callable[..., Array]:
        """Give a function of the leading arguments, as NumPy arrays, with the last ones fixed."""
        constants = _as_tensors(fixed)

        def call(*arrays: Any) -> Array:
            tensors = (*_as_tensors(arrays), *constants)
            self._calls += 1
            if self._compiled is None or self._calls <= _CALLS_BEFORE_COMPILING:
                return np.array(self.function(*tensors))
            if self._calls > _CALLS_BEFORE_COMPILING + 3:
                result = self._compiled(*tensors)
            else:  # the user did not ask for jit, so is not told if it has to give up
                with warnings.catch_warnings(action="ignore", category=pb.errors.FallbackWarning):
                    result = self._compiled(*tensors)
            if self._traces > 2:  # its Python must run on every call, so jit only slows it
                self._compiled = None
            return np.array(result)

        return call


class Witness:
    """Notices that a function is no longer the one that was solved.

    A derivative calls the function again. By then a loop variable or a tensor that it closes over
    may have another value, and the derivative would be that of another problem.
    """

    def __init__(self, caller: str, function: Callable[..., Any]) -> None:
        self._caller, self._function = caller, function
        self._seen: list[tuple[Sequence[Array], Array]] = []

    def observe(self, points: Sequence[Sequence[Array]]) -> None:
        """Note the function's values at these arguments, unless some are noted already."""
        if not self._seen:
            copies = [[np.array(x) for x in point] for point in points]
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

    def _value_at(self, point: Sequence[Array]) -> Array:
        with pb.device("cpu"), np.errstate(all="ignore"):
            return np.array(self._function(*_as_tensors(point)))


@pb.op(name="scipy.witnessed")
def witnessed(x: Array, *, witness: Witness) -> Array:
    """Give `x` if the function is unchanged. This is how a rule asks: it may not read values."""
    witness.confirm()
    return x


witnessed.backward(x=lambda g: g)
witnessed.batch(lambda mapped, x, *, witness: x)


def nudged(x: Array, by: float = 1e-6) -> Array:
    """Give a point close by, at which no term vanishes by a zero or by symmetry."""
    shares = by * np.linspace(0.5, 1, len(x))
    return np.where(x == 0, shares, x * (1 - shares))


def solve_with(caller: str, op: pb.Op, *inputs: Any, **settings: Any) -> Any:
    """Apply a solver's op, and say in the solver's terms what to do about a closure."""
    try:
        with running(caller):
            return op(*inputs, **settings)
    except pb.errors.RuleError as error:
        if not (str(error).startswith(op.name) and "closure" in str(error)):
            raise
        raise pb.errors.RuleError(
            f"{caller}: the function reaches a tracked or mapped tensor through a closure or an "
            "object, so that tensor would get no gradient. Pass it in args (for a module, pass "
            "its parameters and use pullback_nn.functional_call), or detach() it."
        ) from error
