"""Data-parallel training on MPI. Importing this starts nothing; the first use does.

From the bottom up:

- `_launchers`: what `mpiexec` or `srun` says of the job.
- `_job`: this process's place in the job, and the checks that turn a hang into an error.
- `_transports`: moving arrays, by MPI or NCCL.
- `_ops`: the collectives as ops. `_collectives`: the same as users call them.
- `_training`: shares of a batch, and averages of gradients.
"""

import typing as _typing

import pullback as pb
from pullback_mpi import _ops
from pullback_mpi._collectives import all_gather, all_reduce, broadcast, reduce_scatter
from pullback_mpi._job import barrier, local_rank, rank, size
from pullback_mpi._launchers import launched
from pullback_mpi._training import average, average_gradients, broadcast_parameters, shard

__all__ = [
    "all_gather", "all_reduce", "average", "average_gradients", "barrier", "broadcast",
    "broadcast_parameters", "launched", "local_rank", "rank", "reduce_scatter", "shard", "size",
]  # fmt: skip

pb.require_interface("1.0")


@pb.hookimpl
def pullback_ops() -> list[pb.Op]:
    return [_ops.all_reduce, _ops.broadcast, _ops.reduce, _ops.all_gather, _ops.reduce_scatter]


@pb.hookimpl
def pullback_cases() -> "list[pb.testing.Case]":
    """Samples for a job of one rank: finite differences would need all ranks to move as one."""
    from pullback.testing import Case, reals

    functions: dict[str, _typing.Any] = {
        "all_reduce": all_reduce, "broadcast": broadcast, "reduce": _ops.reduce,
        "all_gather": all_gather, "reduce_scatter": reduce_scatter,
    }  # fmt: skip
    return [
        Case(function, reals(2, 3)).but(name=name, reference=lambda x: x, without=["0-d"])
        for name, function in functions.items()
    ]
