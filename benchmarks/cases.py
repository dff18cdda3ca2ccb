"""Every case, by group and name. A case returns a BenchmarkCase to measure, or a finished row."""

from benchmarks import (
    chainer_parts,
    evaluation,
    images,
    loading,
    mpi,
    processes,
    protocols,
    screening,
)
from benchmarks.timing import BenchmarkCase, measure

CASES = (
    evaluation.CASES
    | screening.CASES
    | protocols.CASES
    | chainer_parts.CASES
    | images.CASES
    | processes.CASES
    | loading.CASES
    | mpi.CASES
)


def run_case(group, name):
    case = CASES[group][name]()
    return measure(case) if isinstance(case, BenchmarkCase) else case
