"""Tiles of a distance matrix that the user has computed."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from chainer_reid._backends.cpu.kernels.screening import gather_block
from chainer_reid._backends.cpu.tiles import Tile, TileSource, create_zero_terms
from chainer_reid._core import tuning
from chainer_reid._core.arrays import Float64Array, IndexArray
from chainer_reid._core.partition import list_indices, split_by_size
from chainer_reid._core.validation import check_finite
from chainer_reid._distances.sources import MatrixSource


class MatrixTiles(TileSource):
    def __init__(self, source: MatrixSource) -> None:
        self._reader, self.shape = source.matrix, source.shape
        self.has_exact_tiles = np.can_cast(source.matrix.dtype, np.float32)
        self._column_indices = (
            np.arange(self.shape[1]) if source.column_indices is None else source.column_indices
        )

    def validate(self, allow_deferral: bool, thread_count: int) -> None:
        check_finite(self._reader.name, self._reader.array, thread_count=thread_count)

    def compute_pair_distances(
        self, query_indices: IndexArray, gallery_indices: IndexArray
    ) -> Float64Array:
        rows = self._reader.get_array_indices(query_indices)
        return self._reader.array[rows, self._column_indices[gallery_indices]].astype(np.float64)

    def iterate_tiles(self, query_indices: IndexArray, gallery_range: slice) -> Iterator[Tile]:
        matrix, row_indices = self._reader.array, self._reader.get_array_indices(query_indices)
        entry_count = max(tuning.TILE_ROWS * tuning.TILE_COLUMNS // 2, 1)
        buffer = np.empty(entry_count, np.float32)
        for block in split_by_size(gallery_range, entry_count // 8):  # long rows stream best
            columns = self._column_indices[block]
            column_terms = create_zero_terms(len(columns))
            for row_slice in split_by_size(len(row_indices), entry_count // len(columns)):
                rows = row_indices[row_slice]
                values = buffer[: len(rows) * len(columns)].reshape(len(rows), -1)
                if matrix.dtype in (np.float32, np.float64):
                    gather_block(matrix, rows, columns, values)
                else:
                    with np.errstate(over="ignore"):
                        values[...] = matrix[np.ix_(rows, columns)].astype(np.float64)
                positions = list_indices(row_slice)
                yield Tile(positions, block, values, create_zero_terms(len(rows)), column_terms)
