"""Whole processes, from their start to their result."""

import os
import subprocess
import sys
import uuid
from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.timing import BenchmarkCase, create_temporary_directory

_FIRST_RESULT = """
import chainer_reid, numpy
x = numpy.random.default_rng(0).standard_normal((1000, 128), numpy.float32)
chainer_reid.evaluate(x, numpy.arange(1000) // 4)
"""


def run_python(*arguments, **environment):
    subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        check=True,
        stdout=subprocess.DEVNULL,
    )


def build_process_case(*arguments):
    return BenchmarkCase(partial(run_python, *arguments), in_another_process=True)


def build_uncached_case():
    directory = create_temporary_directory()
    return BenchmarkCase(
        lambda: run_python("-c", _FIRST_RESULT, NUMBA_CACHE_DIR=f"{directory}/{uuid.uuid4()}"),
        in_another_process=True,
    )


def build_command_case(report):
    directory = create_temporary_directory()
    np.savez(f"{directory}/market.npz", **vars(data.make_market_split(512)))
    flags = ["--report", f"{directory}/report.html"] if report else []
    return build_process_case("-m", "chainer_reid", "evaluate", f"{directory}/market.npz", *flags)


CASES = {
    "a new process": {
        "import chainer_reid": partial(build_process_case, "-c", "import chainer_reid"),
        "first result, kernels cached": partial(build_process_case, "-c", _FIRST_RESULT),
        "first result, first time": build_uncached_case,
        "chainer-reid evaluate, Market-1501, 512-d": partial(build_command_case, report=False),
        "the same with --report": partial(build_command_case, report=True),
    }
}
