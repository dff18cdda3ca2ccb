"""Tiles on the GPU, for each kind of source. Iterating over them only enqueues work."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chainer_reid._backends.cuda import sparse_vectors
from chainer_reid._backends.cuda.launch import (
    MATRIX_KERNEL,
    SEGMENT_SIZE,
    Specialization,
    count_blocks,
    launch_kernel,
)
from chainer_reid._backends.cuda.memory import DeviceMemory
from chainer_reid._backends.cuda.operands import ALIGNMENT, Quantizer, multiply_operands
from chainer_reid._backends.cuda.prepared_gallery import CudaPreparedGallery
from chainer_reid._backends.cuda.rows import DeviceRows, get_element_strides, get_kernel_dtype
from chainer_reid._backends.cuda.structs import Reranking, Rows, Source, Tile
from chainer_reid._core import tuning
from chainer_reid._core.arrays import Array, DeviceArray, IndexArray, to_host
from chainer_reid._core.partition import divide_up, round_up, split_by_size
from chainer_reid._distances.metrics import LANES, Metric
from chainer_reid._distances.sources import MatrixSource, RerankedSource, SparseRows


class TileTask(NamedTuple):
    row_slice: slice  #: its rows, among the queries that the tiles were requested for
    tile: Tile
    source: Source  #: for the exact distances of the tile's pairs

    @property
    def segment_grid(self) -> tuple[int, int]:
        return self.tile.row_count, divide_up(self.tile.column_count, SEGMENT_SIZE)


class TileSource(ABC):
    shape: tuple[int, int]
    specialization: Specialization

    def __init__(self, memory: DeviceMemory) -> None:
        self._memory, self._xp = memory, memory.xp

    @abstractmethod
    def iterate_tiles(self, query_indices: IndexArray) -> Iterator[TileTask]:
        """Cover these ascending queries with tiles. Their memory is reused."""

    @abstractmethod
    def iterate_pair_sources(
        self, query_indices: Array, gallery_indices: Array
    ) -> Iterator[tuple[slice, Source, Array, Array]]:
        """Yield slices of the pairs, each with a source and the pairs' rows and columns in it."""

    def compute_pair_distances(self, query_indices: Array, gallery_indices: Array) -> DeviceArray:
        """A negative gallery index gives infinity."""
        xp = self._xp
        queries, items = (xp.asarray(x, np.int64, "C") for x in (query_indices, gallery_indices))
        distances = xp.empty(len(queries), np.float64)
        for pairs, source, rows, columns in self.iterate_pair_sources(queries, items):
            launch_kernel(
                "pair_distances.compute_pair_distances",
                count_blocks(len(rows), LANES),
                source,
                len(rows),
                rows,
                columns,
                queries[pairs],
                items[pairs],
                distances[pairs],
                specialization=self.specialization,
            )
        return distances

    def _allocate_tile(self, query_count: int, max_columns: int) -> tuple[DeviceArray, list[slice]]:
        """Return the buffer of a tile, and the gallery ranges that it covers in turn."""
        entry_count = min(tuning.DEVICE_TILE_ENTRIES, self._memory.max_buffer_bytes // 4)
        column_count = max(tuning.DEVICE_TILE_COLUMNS, entry_count // query_count)
        column_count = min(column_count, max_columns, entry_count // min(query_count, ALIGNMENT))
        range_count = divide_up(self.shape[1], max(column_count, 1))
        row_stride = round_up(divide_up(self.shape[1], range_count), ALIGNMENT)
        starts = range(0, self.shape[1], row_stride)
        gallery_ranges = [slice(start, min(start + row_stride, self.shape[1])) for start in starts]
        row_count = min(query_count, max(entry_count // row_stride, 1))
        return self._xp.empty((row_count, row_stride), np.float32), gallery_ranges


class EmbeddingTiles(TileSource):
    def __init__(
        self,
        memory: DeviceMemory,
        query: DeviceRows,
        gallery: DeviceRows,
        metric: Metric,
        prepared: CudaPreparedGallery | None = None,
    ) -> None:
        super().__init__(memory)
        self._query, self._gallery, self._metric, self._prepared = query, gallery, metric, prepared
        self.shape = len(query.reader), len(gallery.reader)
        self.specialization = Specialization(query.dtype.char, gallery.dtype.char, metric.kernel_id)
        self._dimension_count = query.reader.dimension_count

    def _get_max_block_rows(self, rows: DeviceRows) -> int:
        padded_count = round_up(self._dimension_count, ALIGNMENT)
        row_bytes = max(2 * padded_count, 0 if rows.resident_rows else rows.row_bytes)
        by_memory = self._memory.max_buffer_bytes // row_bytes
        return max(min(tuning.DEVICE_BLOCK_ELEMENTS // padded_count, by_memory), 1)

    def iterate_pair_sources(
        self, query_indices: Array, gallery_indices: Array
    ) -> Iterator[tuple[slice, Source, Array, Array]]:
        sides = (self._query, query_indices), (self._gallery, gallery_indices)
        streamed = [rows for rows, _ in sides if not rows.resident_rows]
        chunk_size = min(map(self._get_max_block_rows, streamed), default=len(query_indices))

        def load_rows(rows: DeviceRows, indices: DeviceArray) -> tuple[Rows, DeviceArray]:
            if rows.resident_rows:
                return rows.resident_rows, indices
            distinct, inverse = np.unique(to_host(indices).clip(0), return_inverse=True)
            return Rows(rows.copy_rows(distinct)), self._xp.asarray(inverse, np.int64)

        for pairs in split_by_size(len(query_indices), chunk_size):
            (query, rows), (gallery, columns) = (load_rows(x, index[pairs]) for x, index in sides)
            yield pairs, Source(query, gallery, self._dimension_count), rows, columns

    def _split_queries(self, query_indices: IndexArray) -> list[slice]:
        """Return blocks of the queries, each within a range of rows that fits the device."""
        max_rows = self._get_max_block_rows(self._query)
        if self._query.resident_rows:
            return split_by_size(len(query_indices), max_rows)
        starts = np.flatnonzero(np.diff(query_indices // max_rows, prepend=-1)).tolist()
        return list(map(slice, starts, [*starts[1:], len(query_indices)]))

    def iterate_tiles(self, query_indices: IndexArray) -> Iterator[TileTask]:
        device_indices, query_blocks = (
            self._xp.asarray(query_indices),
            self._split_queries(query_indices),
        )
        values, gallery_ranges = self._allocate_tile(
            len(query_indices), self._get_max_block_rows(self._gallery)
        )
        quantizer, query = self._prepared.quantizer if self._prepared else None, None
        for gallery_range in gallery_ranges:
            start, column_count = gallery_range.start, gallery_range.stop - gallery_range.start
            gallery_rows = self._gallery.load_range(start, gallery_range.stop)
            quantizer = quantizer or Quantizer(
                self._metric,
                gallery_rows,
                self.shape[1] if self._gallery.resident_rows else column_count,
            )
            if self._prepared:
                gallery = self._prepared.get_operand(gallery_range)
            else:
                gallery = quantizer.quantize(gallery_rows, gallery_range)
            for block in query_blocks:
                if query is None or len(query_blocks) > 1:
                    first, last = query_indices[[block.start, block.stop - 1]].tolist()
                    query_rows = self._query.load_range(first, last + 1)
                    query = quantizer.quantize(query_rows, device_indices[block])
                source = Source(query_rows, gallery_rows, self._dimension_count)
                for rows in split_by_size(block.stop - block.start, len(values)):
                    multiply_operands(query.matrix[rows], gallery.matrix, values)
                    row_slice = slice(block.start + rows.start, block.start + rows.stop)
                    tile = Tile(
                        values,
                        values.shape[1],
                        rows.stop - rows.start,
                        column_count,
                        device_indices[row_slice],
                        start,
                        query.lower_terms[rows],
                        query.upper_terms[rows],
                        gallery.lower_terms,
                        gallery.upper_terms,
                        quantizer.distance_scale,
                    )
                    yield TileTask(row_slice, tile, source)


class MatrixTiles(TileSource):
    def __init__(self, memory: DeviceMemory, source: MatrixSource) -> None:
        super().__init__(memory)
        matrix = source.matrix.array.astype(get_kernel_dtype(source.matrix.dtype), copy=False)
        self.shape = source.shape
        self.specialization = Specialization(matrix.dtype.char, kernel_id=MATRIX_KERNEL)
        row_stride, column_stride = get_element_strides(matrix)
        self._source = Source(
            Rows(matrix, memory.upload_once(source.matrix.included_indices)),
            Rows(matrix, memory.upload_once(source.column_indices)),
            row_stride,
            column_stride,
        )

    def iterate_pair_sources(
        self, query_indices: Array, gallery_indices: Array
    ) -> Iterator[tuple[slice, Source, Array, Array]]:
        yield slice(None), self._source, query_indices, gallery_indices

    def iterate_tiles(self, query_indices: IndexArray) -> Iterator[TileTask]:
        xp, device_indices = self._xp, self._xp.asarray(query_indices)
        values, gallery_ranges = self._allocate_tile(len(query_indices), self.shape[1])
        terms, scale = (xp.zeros(max(values.shape), np.float32),) * 4, xp.ones(1)
        for columns in gallery_ranges:
            for rows in split_by_size(len(query_indices), len(values)):
                shape = rows.stop - rows.start, columns.stop - columns.start
                tile = Tile(
                    values,
                    values.shape[1],
                    *shape,
                    device_indices[rows],
                    columns.start,
                    *terms,
                    scale,
                )
                task = TileTask(rows, tile, self._source)
                launch_kernel(
                    "pair_distances.gather_tile",
                    task.segment_grid,
                    tile,
                    self._source,
                    specialization=self.specialization,
                )
                yield task


class RerankedTiles(TileSource):
    def __init__(self, memory: DeviceMemory, source: RerankedSource, base: TileSource) -> None:
        super().__init__(memory)
        self._source, self._base = source, base
        self.shape, self.specialization = base.shape, base.specialization
        self._reranking = Reranking(
            source.jaccard_vectors,
            memory.upload_once(source.query_vector_indices),
            memory.upload_once(source.gallery_vector_indices),
            memory.upload_once(source.normalizers),
            source.weight,
            source.exponent,
        )

    @cached_property
    def _postings(self) -> SparseRows:
        return sparse_vectors.transpose_rows(
            self._source.jaccard_vectors, self._reranking.gallery_vector_indices
        )

    def iterate_pair_sources(
        self, query_indices: Array, gallery_indices: Array
    ) -> Iterator[tuple[slice, Source, Array, Array]]:
        for pairs, source, *indices in self._base.iterate_pair_sources(
            query_indices, gallery_indices
        ):
            yield pairs, source._replace(reranking=self._reranking), indices[0], indices[1]

    def iterate_tiles(self, query_indices: IndexArray) -> Iterator[TileTask]:
        xp, postings, scale = self._xp, self._postings, self._xp.ones(1)
        for task in self._base.iterate_tiles(query_indices):
            tile, columns = task.tile, slice(task.tile.column_count)
            zeros = xp.zeros(tile.row_stride, np.float32)
            blended = tile._replace(
                row_lower=xp.empty(tile.row_count, np.float32),
                row_upper=xp.empty(tile.row_count, np.float32),
                column_lower=zeros,
                column_upper=zeros,
                distance_scale=scale,
            )
            launch_kernel(
                "jaccard.blend_tile",
                task.segment_grid,
                tile,
                blended,
                self._reranking,
                postings,
                (tile.column_upper[columns] - tile.column_lower[columns]).max(),
                self._source.max_normalized_distance,
            )
            yield TileTask(task.row_slice, blended, task.source._replace(reranking=self._reranking))
