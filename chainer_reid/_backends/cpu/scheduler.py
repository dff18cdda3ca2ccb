"""Assigns blocks of queries and ranges of the gallery to threads."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, TypeVar

import numpy as np

from chainer_reid._backends.cpu.prepared_gallery import RANGE_ALIGNMENT
from chainer_reid._backends.cpu.tiles import Tile, TileSource
from chainer_reid._core import tuning
from chainer_reid._core.arrays import IndexArray
from chainer_reid._core.partition import divide_up, round_up, split_by_count
from chainer_reid._core.progress import get_progress_callback
from chainer_reid._core.threads import map_parallel, raise_if_cancelled, single_threaded_blas

ResultT = TypeVar("ResultT", covariant=True)


class Accumulator(Protocol[ResultT]):
    """Reduces the tiles of one block of queries, in any order."""

    def add_tile(self, tile: Tile) -> None: ...

    def finish(self) -> ResultT: ...


class Workspace(threading.local):
    """Each thread's buffers for the entries of a whole tile. Unused pages cost no memory."""

    capacity = 0

    def reserve(self, capacity: int) -> Workspace:
        if capacity > self.capacity:
            self.capacity = capacity
            self.indices = np.empty((4, capacity), np.int64)
            self.columns = np.empty(capacity, np.uint32)
            self.lower_bounds = np.empty(capacity, np.float32)
        return self


def _limit_threads(
    query_count: int, gallery_count: int, cost_per_pair: int, thread_count: int
) -> int:
    cost = gallery_count * (
        query_count * cost_per_pair + (query_count + cost_per_pair) * tuning.READ_COST
    )
    return max(1, min(thread_count, cost // tuning.MIN_TASK_COST))


def partition_work(
    query_count: int, gallery_count: int, cost_per_pair: int, thread_count: int
) -> tuple[list[slice], list[slice]]:
    """Return query blocks and gallery ranges that give every thread an equal part."""
    thread_count = _limit_threads(query_count, gallery_count, cost_per_pair, thread_count)
    # The number of threads that share a query block divides all, so that none is left idle.
    max_block_count = max(1, min(thread_count, query_count // tuning.MIN_QUERY_BLOCK_ROWS))
    range_count = next(
        count
        for count in range(divide_up(thread_count, max_block_count), thread_count + 1)
        if thread_count % count == 0
    )
    concurrent_blocks = thread_count // range_count
    max_rows = max(1, min(tuning.MAX_QUERY_BLOCK_ROWS, 4 * tuning.CHUNK_ELEMENTS // cost_per_pair))
    block_count = concurrent_blocks * divide_up(query_count, concurrent_blocks * max_rows)
    gallery_ranges = [
        slice(units.start * RANGE_ALIGNMENT, min(units.stop * RANGE_ALIGNMENT, gallery_count))
        for units in split_by_count(divide_up(gallery_count, RANGE_ALIGNMENT), range_count)
    ]
    return split_by_count(query_count, block_count), gallery_ranges


def _limit_blas(
    source: TileSource, task_count: int, thread_count: int
) -> AbstractContextManager[object]:
    """A job too small for our threads may still use those of BLAS."""
    is_limited = source.uses_blas and (task_count > 1 or thread_count == 1)
    return single_threaded_blas if is_limited else nullcontext()


def reduce_tiles(
    source: TileSource,
    query_indices: IndexArray,
    create_accumulator: Callable[[slice], Accumulator[ResultT]],
    thread_count: int,
) -> list[tuple[slice, ResultT]]:
    """Reduce blocks of ``query_indices`` in parallel, and return each block and its result.

    A block that is divided along the gallery appears once for each range.
    """
    if source.is_symmetric and len(query_indices) == source.shape[0] > 2 * tuning.TILE_COLUMNS:
        return _reduce_symmetric_tiles(source, create_accumulator, thread_count)
    advance_progress = get_progress_callback()
    query_blocks, gallery_ranges = partition_work(
        len(query_indices), source.shape[1], source.cost_per_pair, thread_count
    )
    tasks = [(block, gallery_range) for block in query_blocks for gallery_range in gallery_ranges]

    def run_task(task: tuple[slice, slice]) -> tuple[slice, ResultT]:
        accumulator = create_accumulator(task[0])
        for tile in source.iterate_tiles(query_indices[task[0]], task[1]):
            raise_if_cancelled()
            accumulator.add_tile(tile)
            advance_progress(tile.entry_count)
        return task[0], accumulator.finish()

    with _limit_blas(source, len(tasks), thread_count):
        return map_parallel(run_task, tasks, thread_count)


def _reduce_symmetric_tiles(
    source: TileSource,
    create_accumulator: Callable[[slice], Accumulator[ResultT]],
    thread_count: int,
) -> list[tuple[slice, ResultT]]:
    """Compute each pair once, and pass its tile to the blocks of both its items."""
    count, advance_progress = source.shape[0], get_progress_callback()
    thread_count = _limit_threads(count // 2, count, source.cost_per_pair, thread_count)
    blocks = split_by_count(count, round_up(divide_up(count, tuning.TILE_COLUMNS), thread_count))
    accumulators, locks = list(map(create_accumulator, blocks)), [threading.Lock() for _ in blocks]

    def run_task(block_index: int) -> None:
        for index, tile in source.iterate_symmetric_tiles(blocks, block_index):
            raise_if_cancelled()
            with locks[index]:
                accumulators[index].add_tile(tile)
            advance_progress(tile.entry_count)

    with _limit_blas(source, len(blocks), thread_count):
        map_parallel(run_task, range(len(blocks)), thread_count)
    results = map_parallel(lambda accumulator: accumulator.finish(), accumulators, thread_count)
    return list(zip(blocks, results))
