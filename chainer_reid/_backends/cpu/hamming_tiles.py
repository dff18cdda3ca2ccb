"""Tiles of Hamming distances between rows of packed bits. They are exact."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from chainer_reid._backends.cpu.kernels import hamming as kernels
from chainer_reid._backends.cpu.kernels.simd import MASK_WIDTH
from chainer_reid._backends.cpu.scheduler import partition_work
from chainer_reid._backends.cpu.tiles import Tile, TileSource, create_zero_terms
from chainer_reid._backends.interface import Neighbors
from chainer_reid._core import tuning
from chainer_reid._core.arrays import Float64Array, HostArray, IndexArray
from chainer_reid._core.partition import divide_up, list_indices, round_up, split_by_size
from chainer_reid._core.progress import get_progress_callback
from chainer_reid._core.row_reader import RowReader
from chainer_reid._core.threads import map_parallel, raise_if_cancelled


def _read_words(reader: RowReader, indices: IndexArray) -> HostArray:
    words = np.zeros((len(indices), divide_up(reader.dimension_count, 8)), np.uint64)
    words.view(np.uint8)[:, : reader.dimension_count] = reader.read_rows(indices, np)
    return words


class HammingTiles(TileSource):
    has_exact_tiles = True

    def __init__(self, query: RowReader, gallery: RowReader) -> None:
        self._query, self._gallery, self.shape = query, gallery, (len(query), len(gallery))
        self.cost_per_pair = 2 * query.dimension_count

    def validate(self, allow_deferral: bool, thread_count: int) -> None:
        """Every byte is valid."""

    def compute_pair_distances(
        self, query_indices: IndexArray, gallery_indices: IndexArray
    ) -> Float64Array:
        distances = np.empty(len(query_indices))
        for pairs in split_by_size(
            len(distances), tuning.CHUNK_ELEMENTS // self._query.dimension_count
        ):
            differences = _read_words(self._query, query_indices[pairs])
            differences ^= _read_words(self._gallery, gallery_indices[pairs])
            kernels.count_row_bits(differences, distances[pairs])
        return distances

    def iterate_tiles(self, query_indices: IndexArray, gallery_range: slice) -> Iterator[Tile]:
        queries = _read_words(self._query, query_indices)
        entry_count = tuning.TILE_ROWS * tuning.TILE_COLUMNS // 2
        column_count = max(4 * tuning.TILE_COLUMNS, entry_count // 4 // len(queries))
        buffer = np.empty(max(entry_count, column_count), np.float32)
        for block in split_by_size(gallery_range, column_count):
            columns = list_indices(block)
            gallery = _read_words(self._gallery, columns).T.copy()
            column_terms = create_zero_terms(len(columns))
            for rows in split_by_size(len(queries), len(buffer) // len(columns)):
                row_indices = list_indices(rows)
                values = buffer[: len(row_indices) * len(columns)].reshape(-1, len(columns))
                kernels.compute_distances(queries[rows], gallery, values)
                yield Tile(row_indices, block, values, create_zero_terms(len(values)), column_terms)

    def select_top_k(self, k: int, thread_count: int) -> Neighbors:
        """A pair costs about a cycle, so this never stores distances beyond the L1 cache."""
        query_blocks, gallery_ranges = partition_work(*self.shape, self.cost_per_pair, thread_count)
        heaps = np.full((len(gallery_ranges), self.shape[0], k), np.iinfo(np.int64).max)
        advance_progress = get_progress_callback()

        def run_task(task: tuple[slice, int]) -> None:
            rows, range_index = task
            queries = _read_words(self._query, list_indices(rows))
            for block in split_by_size(gallery_ranges[range_index], 16 * tuning.TILE_COLUMNS):
                raise_if_cancelled()
                gallery = _read_words(self._gallery, list_indices(block)).T.copy()
                scratch = np.zeros((2, round_up(gallery.shape[1], MASK_WIDTH)), np.float32)
                kernels.update_top_k(
                    queries, gallery, block.start, heaps[range_index, rows], scratch
                )
                advance_progress(len(queries) * gallery.shape[1])

        map_parallel(
            run_task, list(product(query_blocks, range(len(gallery_ranges)))), thread_count
        )
        keys = np.sort(np.hstack(list(heaps)))[:, :k]
        return Neighbors(
            (keys >> kernels.INDEX_BITS).astype(np.float64), keys % (1 << kernels.INDEX_BITS)
        )
