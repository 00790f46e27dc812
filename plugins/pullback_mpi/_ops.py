"""The collectives as ops.

Each is linear, and its backward rule is another of them, so they have every order of derivative.
What is differentiated is the sum of all the ranks' results. None is pure: one rank cannot run a
collective again by itself. `call` describes the user's call, for the ranks to compare.
"""

from __future__ import annotations

from typing import Any

import pullback as pb
from pullback_mpi._job import size
from pullback_mpi._transports import exchange


@pb.op(name="mpi.all_reduce", kind="linear")
def all_reduce(x: Any, *, call: str = "all_reduce", backend: pb.Backend) -> Any:
    return exchange("all_reduce", x, x.shape, call, backend)


@pb.op(name="mpi.broadcast", kind="linear")
def broadcast(x: Any, *, root: int = 0, call: str = "broadcast", backend: pb.Backend) -> Any:
    return exchange("broadcast", x, x.shape, f"{call}, root {root}", backend, root)


@pb.op(name="mpi.reduce", kind="linear")
def reduce(x: Any, *, root: int = 0, call: str = "reduce", backend: pb.Backend) -> Any:
    """The sum on `root`, and zeros on the other ranks."""
    return exchange("reduce", x, x.shape, f"{call}, root {root}", backend, root)


@pb.op(name="mpi.all_gather", kind="linear")
def all_gather(x: Any, *, call: str = "all_gather", backend: pb.Backend) -> Any:
    """Stack the ranks' arrays on a new first axis."""
    return exchange("all_gather", x, (size(), *x.shape), call, backend)


@pb.op(name="mpi.reduce_scatter", kind="linear")
def reduce_scatter(x: Any, *, call: str = "reduce_scatter", backend: pb.Backend) -> Any:
    """Give each rank its own row of the sum."""
    return exchange("reduce_scatter", x, _row_shape(x), call, backend)


def _row_shape(x: Any) -> tuple[int, ...]:
    if x.shape[:1] != (size(),):
        raise ValueError(f"mpi.reduce_scatter needs a row for each of {size()} ranks: {x.shape}")
    return tuple(x.shape[1:])


def _back(call: str) -> str:
    return f"the backward of {call}"


all_reduce.backward(x=lambda g, call: all_reduce(g, call=_back(call)))
broadcast.backward(x=lambda g, root, call: reduce(g, root=root, call=_back(call)))
reduce.backward(x=lambda g, root, call: broadcast(g, root=root, call=_back(call)))
all_gather.backward(x=lambda g, call: reduce_scatter(g, call=_back(call)))
reduce_scatter.backward(x=lambda g, call: all_gather(g, call=_back(call)))

# A batch travels as one message, with the ranks' axis ahead of the batch's.
all_reduce.batch(lambda mapped, x, **settings: all_reduce(x, **settings))
broadcast.batch(lambda mapped, x, **settings: broadcast(x, **settings))
reduce.batch(lambda mapped, x, **settings: reduce(x, **settings))
all_gather.batch(lambda mapped, x, call: pb.swapaxes(all_gather(x, call=call), 0, 1))
reduce_scatter.batch(lambda mapped, x, call: reduce_scatter(pb.swapaxes(x, 0, 1), call=call))

# Without these, `jit` would have to communicate to learn a shape.
for _same_shape in (all_reduce, broadcast, reduce):
    _same_shape.shape(lambda x, **settings: (x.shape, x.dtype))
all_gather.shape(lambda x, call: ((size(), *x.shape), x.dtype))
reduce_scatter.shape(lambda x, call: (_row_shape(x), x.dtype))
