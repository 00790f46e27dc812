"""The user's function, as a solver calls it: with every tensor as an argument, and many times."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor, extend
from pullback_scipy._common import Array, running
from pullback_scipy._operands import arrays_of
from pullback_scipy._packing import check_tuple
from pullback_scipy._sparse import SparseMatrix

_CALLS_BEFORE_COMPILING = 30
"""About as many calls as a trace costs, so that a short solve does not pay for one."""


class Function:
    """`fun(*leading, *args)`, with the tensors of `args` and of its closure taken out.

    Attributes:
        closed: Call it as `closed(*leading, *parameters, *data)`.
        parameters: The tracked tensors.
        data: The others. A derivative in them would cost time, and need not exist.
    """

    def __init__(
        self,
        caller: str,
        fun: Callable[..., Any],
        leading: Sequence[Tensor],
        args: tuple[Any, ...],
        *,
        trace: bool = True,
    ) -> None:
        check_tuple(caller, args)
        self.caller, self.device, count = caller, leading[0].device, len(leading)
        self.is_traced = True
        leaves, structure = pb.tree.flatten(args)
        with self.running():
            given = {
                i: _own_copy(x, self.device)
                for i, x in enumerate(arrays_of(args))
                if isinstance(x, Tensor)
            }
        for i, x in enumerate(leaves):  # a derivative may call the function long after
            leaves[i] = x.copy() if isinstance(x, np.ndarray) else None if type(x) is Tensor else x
        positions = [*given]

        def with_args(*tensors: Tensor) -> Any:
            filled = list(leaves)
            for i, x in zip(positions, tensors[count:], strict=True):
                filled[i] = leaves[i].with_values(x) if isinstance(leaves[i], SparseMatrix) else x
            return fun(*tensors[:count], *pb.tree.unflatten(structure, filled))

        with self.running():
            closed, captured = extend.closure_convert(
                with_args, *leading, *given.values(), trace=trace
            )
            inputs = [*given.values(), *(x.to(self.device).copy() for x in captured)]
        order = sorted(range(len(inputs)), key=lambda i: not inputs[i].requires_grad)
        self.closed = Reordered(closed, (*range(count), *(count + np.argsort(order)).tolist()))
        self.parameters = [x for x in inputs if x.requires_grad]
        self.data = [x for x in inputs if not x.requires_grad]
        self.is_traced = closed.program is not None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            with running(self.caller, self.device):
                yield
        except pb.errors.RuleError as error:
            if not self.is_traced:
                error.add_note(
                    f"{self.caller} cannot trace its function, so it sees only the tensors that "
                    "the function uses at the start. Pass any others in args."
                )
            raise


def _own_copy(x: Tensor, device: str) -> Tensor:
    """Give what a later write leaves alone. Under `no_grad`, it is not tracked."""
    if x.device != device:
        raise pb.errors.DeviceError(f"a tensor in args is on {x.device}, and not on {device}")
    return x.astype(np.result_type(x.dtype, np.float64) if x.requires_grad else x.dtype)


class Reordered:
    """A closed function whose argument `i` is taken from position `sources[i]`."""

    def __init__(self, closed: extend.Closed, sources: tuple[int, ...]) -> None:
        self._key, self.program = (closed, sources), closed.program
        self.is_pure = self.program is not None and all(x.op.pure for x in self.program.equations)
        """Whether its arguments alone decide its result."""

    def __call__(self, *tensors: Tensor) -> Any:
        closed, sources = self._key
        return closed(*(tensors[i] for i in sources))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reordered) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def staged(
    solver: Callable[..., Any], inputs: Sequence[Tensor], function: Reordered, key: Hashable
) -> Any:
    """Give `solver(*inputs)` by a trace, which later calls with an equal key and types reuse.

    The solver calls the traced `function`, and closes over nothing else that the key leaves out.
    """
    assert function.program is not None
    if all(equation.op.trusted for equation in function.program.equations):
        slot = _slot(key, *((x.shape, x.dtype, x.device) for x in inputs))
        if not slot:  # in a new context, so that it captures nothing of a running transform's
            slot.append(contextvars.Context().run(_traced_on_ones, solver, inputs))
        closed, captured = slot[0]
    else:  # an op of the user's may need real values to tell its shape, and should not be kept
        closed, captured = extend.closure_convert(solver, *inputs)
    return closed(*inputs, *captured)


@functools.lru_cache(64)
def _slot(*key: Hashable) -> list[Any]:
    return []


def _traced_on_ones(solver: Callable[..., Any], likes: Sequence[Tensor]) -> Any:
    with np.errstate(all="ignore"):
        ones = [pb.ones(x.shape, x.dtype, device=x.device) for x in likes]
        return extend.closure_convert(solver, *ones)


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


class LatestAccount:
    """Carries what SciPy says of a call, which no tensor can hold, out of an op's forward."""

    def __init__(self) -> None:
        self._calls, self._account = 0, None

    def note(self, account: Any) -> Any:
        self._calls, self._account = self._calls + 1, account
        return account

    def get(self) -> Any:
        """Give None under `vmap` and `jit`, where the op stands for many calls."""
        return self._account if self._calls == 1 and not pb.is_compiling() else None
