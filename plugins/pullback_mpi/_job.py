"""This process's place in the MPI job, and the checks that turn a hang into an error."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import os
import signal
import sys
import time
from typing import Any

import numpy as np

from pullback_mpi._launchers import sign_of_other_ranks, under_mpiexec

EXIT = "exit"
SPIN_SECONDS = 1e-3
NAP_SECONDS = 5e-5


class Job:
    """All the ranks that a launcher started. A program that runs without one is a job of one."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:  # the second: mpi4py found no MPI library
            raise ImportError(
                "pullback_mpi needs mpi4py and an MPI library: pip install 'pullback[mpi]' mpich"
            ) from error
        self.mpi: Any = MPI
        self.world: Any = MPI.COMM_WORLD.Dup()  # apart from the user's own messages
        self.rank: int = self.world.Get_rank()
        self.size: int = self.world.Get_size()
        if self.size == 1 and (sign := sign_of_other_ranks()):
            raise RuntimeError(
                f"{sign}={os.environ[sign]} says that several ranks were started, but this one is "
                "alone, so each would train by itself. Use the mpiexec, or the `srun --mpi=` "
                "setting, of the MPI library that mpi4py loads: "
                f"{MPI.Get_library_version().splitlines()[0]}. If the tasks are meant to be "
                "independent, set PMI_SIZE=1 for them."
            )
        machine = self.world.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank: int = machine.Get_rank()
        machine.Free()
        self._disagreement = ""
        self._process = os.getpid()
        self._pending: tuple[Any, ...] | None = None
        """A wait that has not ended, with the buffer that MPI may yet write to."""
        if self.size > 1:
            _end_job_on_error()
            atexit.register(self._leave)

    def agree(self, call: str) -> None:
        """Wait for every rank, and raise on all of them unless they are making the same call.

        MPI checks nothing: ranks that disagree hang, or add up unrelated numbers.
        """
        if self.size == 1:
            return
        if self.is_forked():
            raise RuntimeError(
                "a forked process is no rank of the job. Make collective calls in its parent."
            )
        if self._pending is not None:
            raise RuntimeError(
                "an earlier collective call was interrupted, or is under way in another thread, so "
                "this rank is out of step with the others. Save what you need, and exit."
            )
        if not self._disagreement:
            mark = int.from_bytes(hashlib.blake2b(call.encode(), digest_size=7).digest())
            extremes = np.array([mark, -mark], np.int64)
            request = self.world.Iallreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX)
            self._pending = request, extremes
            self._wait(request)
            self._pending = None
            if extremes[0] == -extremes[1]:
                return
            self._disagreement = _explain(self.world.allgather(call))
        # It stays an error, since the rank that the next call would wait for may have gone.
        raise RuntimeError(self._disagreement)

    def is_forked(self) -> bool:
        """Whether this is a child of the rank, which must leave the rank's connections alone."""
        return os.getpid() != self._process

    def _wait(self, request: Any) -> None:
        """MPI's own wait spins, which starves a late rank on the same core and ignores Ctrl-C."""
        patience = time.perf_counter() + SPIN_SECONDS
        while not request.Test():
            if time.perf_counter() > patience:
                time.sleep(NAP_SECONDS)

    def _leave(self) -> None:
        """Exiting counts as a call, so a rank that still waits for this one gets an error."""
        if self.is_forked() or self.mpi.Is_finalized():
            return
        if self._pending is not None:  # the others may be in a collective that this rank has missed
            print(f"Rank {self.rank} left a collective call, which ends the job.", file=sys.stderr)
            _flush_output()
            self.world.Abort(1)
        with contextlib.suppress(RuntimeError):
            self.agree(EXIT)


def _flush_output() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(0.2)  # as it ends a job, mpiexec drops the output that it has not yet read


@functools.cache
def _end_job_on_error() -> None:
    """Python would wait for the other ranks as it exits, while they wait for this one."""
    report = sys.excepthook

    def end_job(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        ranks = job() if job.cache_info().currsize else None
        if ranks and ranks.is_forked():
            ranks = None
        try:
            if ranks:
                error.add_note(f"Raised on rank {ranks.rank} of {ranks.size}, which ends the job.")
            report(kind, error, traceback)
            _flush_output()
        finally:
            if ranks:
                ranks.mpi.COMM_WORLD.Abort(1)
            # Before MPI has started, MPICH's mpiexec heeds a signal but no exit status.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    sys.excepthook = end_job


def _explain(calls: list[str]) -> str:
    lines = [
        f"  rank {calls.index(call)}"
        + (f" and {calls.count(call) - 1} more" if calls.count(call) > 1 else "")
        + f": {call}"
        for call in dict.fromkeys(calls)
    ]
    return "\n".join(
        [
            "the ranks are making different calls:",
            *lines,
            "Every rank must make the same collective calls in the same order, in backward too.",
        ]
    )


@functools.cache
def job() -> Job:
    return Job()


def rank() -> int:
    """This process's number, from 0."""
    return job().rank


def size() -> int:
    """The number of ranks."""
    return job().size


def local_rank() -> int:
    """This process's number among those on its machine, which serves to choose a GPU."""
    return job().local_rank


def barrier() -> None:
    """Wait until every rank is here. This is plain Python, which a pure `jit` does not repeat."""
    job().agree("barrier")


if under_mpiexec():  # the tasks of `srun` may have nothing to do with one another
    _end_job_on_error()
