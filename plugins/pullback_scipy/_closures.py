"""Closure conversion: the user's function, with every tensor that it uses made an argument."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor, extend
from pullback_scipy._common import running
from pullback_scipy._operands import arrays_of
from pullback_scipy._packing import check_tuple
from pullback_scipy._sparse import SparseMatrix


class ClosedFunction:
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
