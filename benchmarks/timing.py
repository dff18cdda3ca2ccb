"""Timing implementations in turn, and reading their peak memory."""

import atexit
import ctypes
import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

import numpy as np

_ROUNDS = 7
_TIMEOUT_SECONDS = 4  # seconds, after which a implementation gets no more rounds


@dataclass
class BenchmarkCase:
    implementation: Callable
    baseline: Optional[Callable] = None
    product: Optional[Callable] = None
    #: How near both results must be, or None if they are not meant to be equal.
    tolerance: Optional[float] = 1e-4
    in_another_process: bool = False


def create_temporary_directory():
    """Return a directory that lasts as long as this process."""
    directory = tempfile.TemporaryDirectory()
    atexit.register(directory.cleanup)
    return directory.name


def _read_mebibytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _measure_memory(function):
    """Return the result, and the MiB resident beyond the inputs and mapped files."""
    if not Path("/proc/self/clear_refs").exists():
        return function(), None
    ctypes.CDLL(None).malloc_trim(0)
    before = _read_mebibytes("RssAnon")
    Path("/proc/self/clear_refs").write_text("5")
    result = function()
    return result, max(
        _read_mebibytes("VmHWM")
        - _read_mebibytes("RssFile")
        - _read_mebibytes("RssShmem")
        - before,
        0,
    )


def _measure_seconds(function):
    time.sleep(
        0.15
    )  # BLAS threads spin for a while after a call, on the next implementation's cores
    times = []
    while sum(times) < 0.15:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return times


def measure(case):
    """Return each implementation's best time, its memory, and whether the results agree."""
    implementations = {
        name: getattr(case, name)
        for name in ("implementation", "baseline", "product")
        if getattr(case, name)
    }
    row, results = {}, {}
    if not case.in_another_process:
        case.implementation()  # so that compiling the kernels does not count as memory
    for name in [name for name in implementations if name != "product"]:
        results[name], row[f"{name}_mib"] = _measure_memory(implementations[name])
    times = {name: [] for name in implementations}
    for _ in range(_ROUNDS):
        for name, function in implementations.items():
            if sum(times[name]) < _TIMEOUT_SECONDS:
                times[name] += _measure_seconds(function)
    row |= {name: min(found) for name, found in times.items()}
    if case.in_another_process:
        del row["implementation_mib"]
    if isinstance(results["implementation"], float):
        row["value"] = results["implementation"]
    if case.baseline and case.tolerance is not None:
        row["agree"] = bool(
            np.allclose(
                results["implementation"], results["baseline"], case.tolerance, case.tolerance
            )
        )
    return row
