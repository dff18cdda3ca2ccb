"""Each query's k nearest, or farthest, items, accumulated over tiles on the GPU."""

from __future__ import annotations

import numpy as np

from chainer_reid._backends.cuda.launch import (
    BLOCK_SIZE,
    MAX_SHARED_K,
    SEGMENT_SIZE,
    launch_kernel,
)
from chainer_reid._backends.cuda.structs import DeviceRule, TopKLists
from chainer_reid._backends.cuda.tiles import TileSource, TileTask
from chainer_reid._backends.interface import Neighbors
from chainer_reid._core import tuning
from chainer_reid._core.arrays import import_cupy
from chainer_reid._core.partition import divide_up, round_up


class TopKAccumulator:
    """With ``sign=-1`` it negates the distances, and so finds the farthest items."""

    def __init__(self, source: TileSource, rule: DeviceRule, k: int, sign: float = 1.0) -> None:
        self._xp = xp = import_cupy()
        self._specialization, self._rule = source.specialization, rule
        query_count, gallery_count = source.shape
        # With few queries, each has one list for each of several ranges of a tile's columns.
        self._range_count = max(
            min(
                tuning.MIN_GRID_BLOCKS // query_count,
                gallery_count // SEGMENT_SIZE,
                SEGMENT_SIZE // k,
            ),
            1,
        )
        capacity = k if k <= MAX_SHARED_K else 2 * k + 4 * BLOCK_SIZE
        shape = query_count, self._range_count, capacity
        self._lists = TopKLists(
            xp.full(shape, np.inf), xp.full(shape, -1, np.int64), k, capacity, sign
        )

    def add_tile(self, task: TileTask) -> None:
        lists, rows = self._lists, task.row_slice
        launch_kernel(
            "top_k.update_top_k",
            (task.tile.row_count, self._range_count),
            task.tile,
            task.source,
            self._rule,
            TopKLists(lists.distances[rows], lists.gallery_indices[rows], *lists[2:]),
            round_up(divide_up(task.tile.column_count, self._range_count), 4),
            specialization=self._specialization,
        )

    def merge_lists(self) -> Neighbors:
        xp, k = self._xp, self._lists.k
        distances, indices = (
            xp.ascontiguousarray(array[:, :, :k]).reshape(len(array), -1)
            for array in self._lists[:2]
        )
        if self._range_count > 1:
            offsets = xp.arange(len(distances) + 1, dtype=np.int64) * distances.shape[1]
            launch_kernel("lists.sort_lists", len(distances), offsets, distances, indices, None)
        return Neighbors(*(xp.ascontiguousarray(array[:, :k]) for array in (distances, indices)))
