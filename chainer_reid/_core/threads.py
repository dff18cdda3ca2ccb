"""The thread pool for matrix products and kernels, and the limit of one BLAS thread per worker."""

from __future__ import annotations

import functools
import operator
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

TaskT = TypeVar("TaskT")
ResultT = TypeVar("ResultT")


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.cancel_event: threading.Event | None = None  #: set in pool workers only
        self.blas_limiters: list[Any] = []  #: one per enclosing ``single_threaded_blas`` block


_configured_thread_count: int | None = None
_thread_state = _ThreadState()


def set_num_threads(n: int | None) -> None:
    """Set the number of CPU threads for ranking, for the whole process.

    No result depends on it.

    Args:
        n: The thread count, at least 1, or None for the default of :func:`get_num_threads`.

    Raises:
        TypeError: If ``n`` is not an integer or None.
        ValueError: If ``n`` is less than 1.

    >>> set_num_threads(1)
    >>> get_num_threads()
    1
    >>> set_num_threads(None)
    """
    global _configured_thread_count
    if n is not None and operator.index(n) < 1:
        raise ValueError(f"n must be at least 1, or None for the default, but it is {n}")
    _configured_thread_count = n


def get_num_threads() -> int:
    """Return the number of CPU threads for ranking.

    Returns:
        The value given to :func:`set_num_threads`. By default, the number of cores in the
        process's affinity mask, limited by ``OMP_NUM_THREADS``.

    >>> set_num_threads(3)
    >>> get_num_threads()
    3
    >>> set_num_threads(None)
    """
    if _configured_thread_count is not None:
        return _configured_thread_count
    has_affinity = hasattr(os, "sched_getaffinity")
    core_count = (len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()) or 1
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    limit = int(outermost) if outermost.isdecimal() else 0
    return min(core_count, limit or core_count)


@functools.cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _limit_blas() -> Any:
    """Set BLAS to one thread, and return the limiter that restores the previous counts."""
    return _get_blas_controller().limit(limits=1)


def _call_in_new_thread(function: Callable[[], ResultT]) -> ResultT:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


class _SingleThreadedBlas:
    """Limits BLAS to one thread in the calling thread and in its ``map_parallel`` workers.

    A limit is process-wide for some libraries (OpenBLAS) and per thread for others (MKL), so both
    are set. The first caller sets the process-wide limit and the last restores it, each from a
    temporary thread, where a per-thread limit has no effect. Within that interval, every caller
    sets and restores its own.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._caller_count = 0
        self._process_limiter: Any = None

    def __enter__(self) -> None:
        with self._lock:
            libraries = _get_blas_controller().lib_controllers
            if self._process_limiter is None and any(blas.num_threads != 1 for blas in libraries):
                self._process_limiter = _call_in_new_thread(_limit_blas)
            _thread_state.blas_limiters.append(_limit_blas().__enter__())
            self._caller_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._caller_count -= 1
            _thread_state.blas_limiters.pop().__exit__(None, None, None)
            if not self._caller_count:
                self._restore_process_limit()

    def _restore_process_limit(self) -> None:
        limiter, self._process_limiter = self._process_limiter, None
        if limiter is not None:
            _call_in_new_thread(limiter.restore_original_limits)

    def reset_after_fork(self) -> None:
        """Remove all limits in a forked child, where the callers' threads do not exist."""
        self._lock, self._caller_count = threading.Lock(), 0
        while _thread_state.blas_limiters:
            _thread_state.blas_limiters.pop().__exit__(None, None, None)
        self._restore_process_limit()


single_threaded_blas = _SingleThreadedBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_threaded_blas.reset_after_fork)


def map_parallel(
    function: Callable[[TaskT], ResultT], tasks: Sequence[TaskT], thread_count: int
) -> list[ResultT]:
    """Map ``function`` over ``tasks``, in order.

    After an exception or Ctrl-C, each worker stops at its next :func:`raise_if_cancelled`.
    """
    if min(thread_count, len(tasks)) <= 1:
        return [function(task) for task in tasks]
    cancel_event, is_blas_limited = threading.Event(), bool(_thread_state.blas_limiters)

    def initialize_worker() -> None:
        _thread_state.cancel_event = cancel_event
        if is_blas_limited:  # a per-thread limit ends with the worker, so it is not restored
            _thread_state.blas_limiters.append(_limit_blas())

    # One pool per call: idle threads would not survive a fork.
    with ThreadPoolExecutor(thread_count - 1, initializer=initialize_worker) as pool:
        try:
            futures = [pool.submit(function, task) for task in tasks[:-1]]
            # The caller is also a worker. It takes tasks from the end that the pool has not begun.
            caller_results = [function(tasks[-1])]
            while futures and futures[-1].cancel():
                futures.pop()
                caller_results.append(function(tasks[len(futures)]))
            return [future.result() for future in futures] + caller_results[::-1]
        finally:
            cancel_event.set()
            pool.shutdown(cancel_futures=True)


def raise_if_cancelled() -> None:
    """Raise ``CancelledError`` in a worker whose caller no longer waits for its result."""
    if _thread_state.cancel_event is not None and _thread_state.cancel_event.is_set():
        raise CancelledError
