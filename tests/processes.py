"""Running Python in a subprocess."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_python(*arguments, ranks=None, cwd=ROOT, status=0, **environment):
    """Return its stdout and stderr. ``ranks`` is the number of MPI processes, if any."""
    command = [sys.executable, *map(str, arguments)]
    if ranks:
        mpiexec = shutil.which(
            "mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        )
        if not (mpiexec and importlib.util.find_spec("mpi4py")):
            pytest.skip("needs the extra [mpi]")
        # Under mpi4py's runner, an exception on one rank aborts all ranks.
        command = [mpiexec, "-n", str(ranks), sys.executable, "-m", "mpi4py", *command[1:]]
        environment["OMP_NUM_THREADS"] = "1"
    process = subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | environment,
        text=True,
        timeout=300,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert process.returncode == status, process.stdout
    return process.stdout
