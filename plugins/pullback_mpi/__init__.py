"""Data-parallel training on MPI. Importing this starts nothing; the first use does."""

import pullback as pb
from pullback_mpi import _ops
from pullback_mpi._collectives import all_gather, all_reduce, broadcast, reduce_scatter
from pullback_mpi._job import barrier, launched, local_rank, rank, size
from pullback_mpi._training import average, average_gradients, broadcast_parameters, shard

__all__ = [
    "all_gather", "all_reduce", "average", "average_gradients", "barrier", "broadcast",
    "broadcast_parameters", "launched", "local_rank", "rank", "reduce_scatter", "shard", "size",
]  # fmt: skip


@pb.hookimpl
def pullback_ops() -> list[pb.Op]:
    return [_ops.all_reduce, _ops.broadcast, _ops.reduce, _ops.all_gather, _ops.reduce_scatter]
