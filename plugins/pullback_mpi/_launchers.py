"""What the launcher says of the job in the environment, which can be read without MPI."""

from __future__ import annotations

import os

MPIEXEC_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
"""How many ranks MPICH's and Open MPI's `mpiexec` started."""
SRUN_SIZE = "SLURM_STEP_NUM_TASKS"
"""How many tasks `srun` started. SLURM_NTASKS is the allocation's, which a batch script has too."""
RANKS = ("SLURM_PROCID", "PMIX_RANK")


def launched() -> bool:
    """Whether `mpiexec`, `srun` or a PMIx launcher started this as a rank. Asking needs no MPI.

    It is False for a job that is known to have one rank.
    """
    if sign_of_other_ranks():
        return True
    # PMIx gives no size, and its rank 0 must answer as the other ranks do.
    sizes = (*MPIEXEC_SIZES, SRUN_SIZE)
    return "PMIX_RANK" in os.environ and not any(name in os.environ for name in sizes)


def under_mpiexec() -> bool:
    """Whether `mpiexec` started several ranks."""
    return any(os.environ.get(name, "1") != "1" for name in MPIEXEC_SIZES)


def sign_of_other_ranks() -> str | None:
    """Name a variable which shows that the job has several ranks, if one does."""
    if any(name in os.environ for name in MPIEXEC_SIZES):
        # Slurm's variables then count the helpers that `mpiexec` started with `srun`.
        alone = dict.fromkeys(MPIEXEC_SIZES, "1")
    else:
        alone = dict.fromkeys(RANKS, "0")
        if SRUN_SIZE in os.environ and not _typed_at_a_shell():
            alone = {SRUN_SIZE: "1", **alone}
    return next((name for name in alone if os.environ.get(name, alone[name]) != alone[name]), None)


def _typed_at_a_shell() -> bool:
    """`srun -n 4 --pty bash` counts four tasks, but what is typed there runs once.

    Only such a shell has a terminal: an `srun` from it passes its variables on, but not that.
    """
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_TASK_PID") == str(os.getpid()):
        return False
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY))
    except OSError:
        return False
    return True
