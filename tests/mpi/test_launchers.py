"""Telling a job of several ranks from the variables that its launcher sets."""

import os
import subprocess
import sys

import pytest

import pullback_mpi as mpi
from mpi.launching import needs_mpi, with_mpi_library

PREFIXES = ("SLURM_", "PMI_", "PMIX_", "OMPI_")
ALLOCATION = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4"}
SRUN = ALLOCATION | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_TASK_PID": "1"}
SHELL = SRUN | {"SLURM_PTY_PORT": "40000"}
JOBS = {
    "no launcher": ({}, False),
    "salloc's shell": (ALLOCATION, False),
    "a batch script": (ALLOCATION | {"SLURM_PROCID": "0"}, False),
    "srun of one task": (SRUN | {"SLURM_STEP_NUM_TASKS": "1", "PMIX_RANK": "0"}, False),
    "srun's first task": (SRUN, True),
    "srun's last task": (SRUN | {"SLURM_PROCID": "3"}, True),
    "mpiexec of one rank, through srun": (SRUN | {"PMI_SIZE": "1"}, False),
    "mpiexec in one task": (SRUN | {"SLURM_STEP_NUM_TASKS": "1", "PMI_SIZE": "2"}, True),
    "Open MPI of one rank": ({"OMPI_COMM_WORLD_SIZE": "1", "PMIX_RANK": "0"}, False),
    "Open MPI": ({"OMPI_COMM_WORLD_SIZE": "2", "PMIX_RANK": "0"}, True),
    "PMIx's first rank": ({"PMIX_RANK": "0"}, True),
    "PMIx's second rank": ({"PMIX_RANK": "1"}, True),
}


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in [name for name in os.environ if name.startswith(PREFIXES)]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(("variables", "expected"), JOBS.values(), ids=list(JOBS))
def test_launched(variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert mpi.launched() is expected


def run(program, environment):
    """Run with no terminal, as `srun` runs a task."""
    command = [sys.executable, "-c", "import os, sys, pullback_mpi as mpi\n" + program]
    return subprocess.run(
        command, env=environment, start_new_session=True, capture_output=True, text=True, timeout=60
    )


@pytest.mark.skipif(sys.platform != "linux", reason="takes a terminal in Linux's way")
def test_what_is_typed_at_the_shell_of_srun_is_no_rank():
    program = (
        "print(mpi.launched())\n"  # a task of an srun that was typed there
        "os.open(os.ttyname(os.openpty()[1]), os.O_RDWR)\n"
        "print(mpi.launched())\n"
        "os.environ['SLURM_TASK_PID'] = str(os.getpid())\n"  # srun --pty python
        "print(mpi.launched(), flush=True)"
    )
    assert run(program, os.environ | SHELL).stdout.split() == ["True", "False", "True"]


def test_an_independent_task_of_srun_fails_as_any_program_does():
    assert run("raise KeyError", os.environ | SRUN).returncode == 1


@needs_mpi
def test_tasks_that_mpi_has_not_joined_do_not_train_alone():
    result = run("mpi.size()", with_mpi_library() | SRUN)
    assert result.returncode != 0
    assert "SLURM_STEP_NUM_TASKS=4 says" in result.stderr
    assert run("print(mpi.size())", with_mpi_library() | SRUN | {"PMI_SIZE": "1"}).stdout == "1\n"
