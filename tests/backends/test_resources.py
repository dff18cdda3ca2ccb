"""Threads, forks, interrupts, memory and the terminal."""

import io
import math
import multiprocessing
import os
import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from chainer_reid import KReciprocal, evaluate, get_num_threads, search, set_num_threads
from chainer_reid._backends.cpu.kernels import scans
from chainer_reid._backends.cpu.scheduler import partition_work
from chainer_reid._core.threads import single_threaded_blas
from tests.strategies import make_clustered_split, override_tuning


def get_blas_thread_count():
    return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


def compute_map(seed):
    return evaluate(*make_clustered_split(600, 3000, noise=2, seed=seed)).mAP


def test_evaluate_concurrent_calls_agree_and_restore_blas_threads():
    expected = list(map(compute_map, range(4)))
    with threadpool_limits(2), override_tuning(3, MIN_TASK_COST=1), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(compute_map, list(range(4)) * 8)) == expected * 8
        assert {
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        } == {2}


def compute_map_and_blas_thread_count():
    return compute_map(0), get_blas_thread_count()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_evaluate_child_forked_during_call_gives_same_score():
    with threadpool_limits(2), override_tuning(2, MIN_TASK_COST=1):
        expected = compute_map(0)
        with single_threaded_blas, multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(compute_map_and_blas_thread_count).get(60) == (expected, 2)


@pytest.fixture
def _enable_sigint():
    """A shell's background job ignores SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("_enable_sigint")
def test_evaluate_sigint_stops_workers_within_few_tiles(monkeypatch):
    count, tiles, before = scans.count_screened_pairs, [], set(threading.enumerate())

    def interrupt(*arguments):
        tiles.append(None)
        if len(tiles) == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return count(*arguments)

    monkeypatch.setattr(scans, "count_screened_pairs", interrupt)
    split = make_clustered_split(4000, 100_000, id_count=5000)
    with threadpool_limits(2), override_tuning(2, TILE_ROWS=64):
        with pytest.raises(KeyboardInterrupt):
            evaluate(*split)
        assert {
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        } == {2}
    for worker in set(threading.enumerate()) - before:
        worker.join()
    assert len(tiles) < 600  # of over 6,000


def test_get_num_threads_follows_affinity_environment_and_setter(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(12)), raising=False)
    for value, expected in {"": 12, "3": 3, "4,2": 4, "99": 12, "0": 12, "many": 12}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        assert get_num_threads() == expected
    with override_tuning(5):
        assert get_num_threads() == 5
    with pytest.raises(ValueError, match="at least 1"):
        set_num_threads(0)


@pytest.mark.parametrize("thread_count", [2, 7, 64])
@pytest.mark.parametrize("query_count", [1, 100, 1000, 3368, 200_000])
def test_partition_work_any_query_count_balances_threads(thread_count, query_count):
    query_blocks, gallery_ranges = partition_work(query_count, 1_000_000, 512, thread_count)
    assert len(query_blocks) * len(gallery_ranges) % thread_count == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_evaluate_mapped_gallery_is_not_copied(tmp_path, dtype):
    query, query_ids, gallery, gallery_ids = make_clustered_split(
        64, 150_000, width=256, id_count=10_000
    )
    np.save(tmp_path / "gallery.npy", gallery.astype(dtype))
    mapped = np.load(tmp_path / "gallery.npy", mmap_mode="r")
    with override_tuning(2):
        expected = evaluate(query, query_ids, np.array(mapped, np.float32), gallery_ids).mAP
        search(query, mapped[:5000], 5)
        tracemalloc.start()
        assert evaluate(query, query_ids, mapped, gallery_ids).mAP == expected
        assert search(query, mapped, 5)[1].shape == (64, 5)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < gallery.nbytes / 3


def test_rerank_large_split_allocates_no_dense_matrix():
    split = make_clustered_split(2000, 18_000, id_count=2000)
    evaluate(*make_clustered_split(200, 900), rerank=KReciprocal())
    with override_tuning(2):
        tracemalloc.start()
        evaluate(*split, rerank=KReciprocal())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < math.prod([20_000, 20_000, 4]) / 8


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_bar_is_shown_only_on_terminal(monkeypatch, is_terminal):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr(sys, "stderr", stream)
    with override_tuning(PROGRESS_DELAY=0):
        compute_map(0)
    assert ("ranking" in stream.getvalue()) if is_terminal else not stream.getvalue()
