"""Two ranks of one thread against one. Run as a module, this is one of those ranks."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import chainer_reid
from benchmarks import data


def run_on_ranks(n):
    mpiexec = Path(sys.executable).with_name("mpiexec")
    command = [mpiexec, "-n", str(n), sys.executable, "-m", "mpi4py", "-m", __name__]
    printed = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return json.loads(printed)


def measure_scaling():
    (two, value), (one, expected) = run_on_ranks(2), run_on_ranks(1)
    return {"implementation": two, "baseline": one, "value": value, "agree": value == expected}


CASES = {"two MPI ranks, against one process": {"MSMT17, 512-d, a thread each": measure_scaling}}


def main():
    from mpi4py.MPI import COMM_WORLD as comm

    shard = {
        name: np.array_split(array, comm.size)[comm.rank].copy()
        for name, array in vars(data.make_msmt_split()).items()
    }
    times = []
    for _ in range(4):
        comm.Barrier()
        start = time.perf_counter()
        result = chainer_reid.evaluate(**shard, comm=comm if comm.size > 1 else None)
        times.append(time.perf_counter() - start)
    if comm.rank == 0:
        print(json.dumps([min(times), result.mAP]))


if __name__ == "__main__":
    main()
