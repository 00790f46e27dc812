"""Moving arrays between ranks: MPI through host memory, and NCCL between GPUs.

Each method reads `source` and fills `result`. Both are C-contiguous.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import pullback as pb
from pullback_mpi._job import job


def exchange(
    method: str, x: Any, shape: tuple[int, ...], call: str, backend: pb.Backend, *root: int
) -> Any:
    """Run one collective on a backend's array, and give its result of this shape."""
    job().agree(f"{call}, {x.dtype}{list(x.shape)} in {backend.name}")
    on_gpu = backend.name == "cupy"
    xp = backend.namespace if on_gpu else np
    # MPI cannot add halves, and a long sum of them would lose most of its digits anyway.
    dtype = np.dtype(np.float32) if x.dtype == np.float16 else x.dtype
    source = xp.asarray(x if on_gpu else backend.to_host(x), dtype=dtype, order="C")
    result = xp.zeros(shape, dtype) if method == "reduce" else xp.empty(shape, dtype)
    if source.size:
        transport = _nccl(x.device.id) if on_gpu else Mpi()
        getattr(transport, method)(source.reshape(-1), result.reshape(-1), *root)
    result = result.astype(x.dtype, copy=False)
    return result if backend.is_array(result) else backend.from_host(result, backend.device_of(x))


class Mpi:
    def __init__(self) -> None:
        self._world = job().world

    def all_reduce(self, source: Any, result: Any) -> None:
        self._world.Allreduce(source, result)

    def reduce(self, source: Any, result: Any, root: int) -> None:
        self._world.Reduce(source, result if job().rank == root else None, root=root)

    def reduce_scatter(self, source: Any, result: Any) -> None:
        self._world.Reduce_scatter_block(source, result)

    def broadcast(self, source: Any, result: Any, root: int) -> None:
        if job().rank == root:
            result[...] = source
        self._world.Bcast(result, root)

    def all_gather(self, source: Any, result: Any) -> None:
        self._world.Allgather(source, result)


class Nccl:
    """A communicator for the current GPU. Calls queue on the current stream, as kernels do."""

    def __init__(self) -> None:
        import cupy
        from cupy.cuda import nccl

        if not nccl.available:
            raise ImportError(
                "collectives on a GPU need NCCL: pip install nvidia-nccl-cu13 (or -cu12)"
            )
        ranks = job()
        identity = ranks.world.bcast(nccl.get_unique_id() if ranks.rank == 0 else None)
        self._nccl = nccl
        self._stream = cupy.cuda.get_current_stream
        self._world = nccl.NcclCommunicator(ranks.size, identity, ranks.rank)

    def all_reduce(self, source: Any, result: Any) -> None:
        self._start(self._world.allReduce, source, result, *self._sum_of(result))

    def reduce(self, source: Any, result: Any, root: int) -> None:
        self._start(self._world.reduce, source, result, *self._sum_of(result), root)

    def reduce_scatter(self, source: Any, result: Any) -> None:
        self._start(self._world.reduceScatter, source, result, *self._sum_of(result))

    def broadcast(self, source: Any, result: Any, root: int) -> None:
        bytewise = source.nbytes, self._nccl.NCCL_UINT8
        self._start(self._world.broadcast, source, result, *bytewise, root)

    def all_gather(self, source: Any, result: Any) -> None:
        self._start(self._world.allGather, source, result, source.nbytes, self._nccl.NCCL_UINT8)

    def _start(self, collective: Any, source: Any, result: Any, *arguments: int) -> None:
        collective(source.data.ptr, result.data.ptr, *arguments, self._stream().ptr)

    def _sum_of(self, array: Any) -> tuple[int, int, int]:
        """NCCL's count, type and operation. A complex number is two reals."""
        part = np.finfo(array.dtype).dtype if array.dtype.kind == "c" else array.dtype
        code = getattr(self._nccl, f"NCCL_{part.name.upper()}", None)
        if code is None:
            raise TypeError(f"NCCL cannot add {array.dtype}. Cast to a wider type first.")
        return array.nbytes // part.itemsize, code, self._nccl.NCCL_SUM


@functools.cache
def _nccl(gpu: int) -> Nccl:
    return Nccl()
