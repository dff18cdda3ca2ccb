"""The limit of one BLAS thread, for libraries with process-wide and with per-thread limits."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from threadpoolctl import ThreadpoolController

from chainer_reid._core import threads
from chainer_reid._core.threads import map_parallel, single_threaded_blas
from tests.processes import run_python

DEFAULT_THREAD_COUNT = 4


class MockBlas:
    user_api, prefix, filepath = "blas", "libmock", "libmock.so"

    def __init__(self, storage):
        self.storage = storage

    @property
    def num_threads(self):
        return getattr(self.storage, "thread_count", DEFAULT_THREAD_COUNT)

    def set_num_threads(self, thread_count):
        self.storage.thread_count = thread_count

    def info(self, *arguments, **options):
        return {name: getattr(self, name) for name in ("user_api", "prefix", "num_threads")}


@pytest.fixture(params=[SimpleNamespace, threading.local], ids=["process", "thread"])
def blas(request, monkeypatch):
    library = MockBlas(request.param())
    controller = ThreadpoolController._from_controllers([library])
    monkeypatch.setattr(threads, "_get_blas_controller", lambda: controller)
    return library


@pytest.mark.parametrize("is_limited", [True, False])
def test_map_parallel_workers_inherit_blas_limit(blas, is_limited):
    barrier = threading.Barrier(3, timeout=60)

    def get_thread_count(task):
        barrier.wait()
        return blas.num_threads

    with single_threaded_blas if is_limited else nullcontext():
        thread_counts = map_parallel(get_thread_count, range(3), 3)
    assert thread_counts == [1 if is_limited else DEFAULT_THREAD_COUNT] * 3
    assert blas.num_threads == DEFAULT_THREAD_COUNT


def run_overlapping_callers(get_thread_count):
    """Return the second caller's thread count after the first exits, then both final counts."""
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(single_threaded_blas.__enter__).result()
        second.submit(single_threaded_blas.__enter__).result()
        first.submit(single_threaded_blas.__exit__).result()
        thread_count = second.submit(get_thread_count).result()
        second.submit(single_threaded_blas.__exit__).result()
        return [thread_count, *(pool.submit(get_thread_count).result() for pool in (first, second))]


def test_blas_limit_overlapping_callers_are_restored(blas):
    expected = [1, DEFAULT_THREAD_COUNT, DEFAULT_THREAD_COUNT]
    assert run_overlapping_callers(lambda: blas.num_threads) == expected


def test_blas_limit_installed_library_is_restored():
    code = (
        "import numpy; from tests.core.test_blas_limit import *; "
        "get_count = lambda: threads._get_blas_controller().info()[0]['num_threads']; "
        "print(get_count(), *run_overlapping_callers(get_count))"
    )
    initial, *thread_counts = run_python("-c", code, OPENBLAS_NUM_THREADS="2").split()
    assert thread_counts == ["1", initial, initial]
