"""Running a program on several ranks of this machine."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def find_mpiexec():
    """Prefer the one of the `mpich` wheel that lies beside mpi4py, since the two must match."""
    spec = importlib.util.find_spec("mpi4py")
    if spec is None:
        return None
    folders = [str(folder / "bin") for folder in Path(spec.origin).parents[3:5]]
    return shutil.which("mpiexec", path=os.pathsep.join([*folders, os.environ.get("PATH", "")]))


MPIEXEC = find_mpiexec()
needs_mpi = pytest.mark.skipif(MPIEXEC is None, reason="no MPI: pip install mpi4py mpich")


def with_mpi_library():
    """Give an environment in which mpi4py finds the library that belongs to `mpiexec`."""
    # mpiexec's own limit ends the ranks too, which killing it might not.
    environment = os.environ | {"MPIEXEC_TIMEOUT": "240", "OPENBLAS_NUM_THREADS": "1"}
    if (library := Path(MPIEXEC).parents[1] / "lib" / "libmpi.so.12").exists():
        # mpi4py does not find the wheel's library by itself from another virtual environment.
        folders = [str(library.parent), os.environ.get("LD_LIBRARY_PATH")]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    return environment


def launch(ranks, *arguments):
    environment = with_mpi_library()
    command = [MPIEXEC, "-n", str(ranks), sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True,
        timeout=300,
    )  # fmt: skip
