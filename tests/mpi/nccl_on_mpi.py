"""Our calls of NCCL, checked without a GPU: a stand-in reads their pointers, counts and types."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_array_equal

import pullback_mpi as mpi
from pullback_mpi._transports import Mpi, Nccl

TYPES = ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]


def at(pointer, count, code):
    dtype = np.dtype(TYPES[code])
    return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(pointer), dtype)


class Communicator:
    def __init__(self, size, identity, rank):
        assert (size, identity, rank) == (mpi.size(), b"made on rank 0", mpi.rank())

    def allReduce(self, send, receive, count, code, op, stream):
        Mpi().all_reduce(at(send, count, code), at(receive, count, code))

    def reduce(self, send, receive, count, code, op, root, stream):
        Mpi().reduce(at(send, count, code), at(receive, count, code), root)

    def broadcast(self, send, receive, count, code, root, stream):
        Mpi().broadcast(at(send, count, code), at(receive, count, code), root)

    def reduceScatter(self, send, receive, count, code, op, stream):
        Mpi().reduce_scatter(at(send, count * mpi.size(), code), at(receive, count, code))

    def allGather(self, send, receive, count, code, stream):
        Mpi().all_gather(at(send, count, code), at(receive, count * mpi.size(), code))


def as_if_on_gpu(array):
    data = SimpleNamespace(ptr=array.ctypes.data)
    return SimpleNamespace(data=data, dtype=array.dtype, nbytes=array.nbytes)


def main():
    nccl = SimpleNamespace(
        available=True,
        get_unique_id=lambda: b"made on rank %d" % mpi.rank(),
        NcclCommunicator=Communicator,
        NCCL_SUM=0,
        **{f"NCCL_{name.upper()}": code for code, name in enumerate(TYPES)},
    )
    cuda = SimpleNamespace(nccl=nccl, get_current_stream=lambda: SimpleNamespace(ptr=0))
    sys.modules.update({"cupy": SimpleNamespace(cuda=cuda), "cupy.cuda": cuda})
    transport = Nccl()
    calls = [
        ("all_reduce", 6), ("reduce", 6, 1), ("broadcast", 6, 1), ("reduce_scatter", 3),
        ("all_gather", 12),
    ]  # fmt: skip
    for dtype in ("float32", "float64", "complex64", "int64"):
        source = (np.arange(6) + 10 * mpi.rank()).astype(dtype)
        for method, length, *root in calls:
            got, expected = np.zeros((2, length), dtype)
            getattr(transport, method)(as_if_on_gpu(source), as_if_on_gpu(got), *root)
            getattr(Mpi(), method)(source, expected, *root)
            assert_array_equal(got, expected)


if __name__ == "__main__":
    main()
