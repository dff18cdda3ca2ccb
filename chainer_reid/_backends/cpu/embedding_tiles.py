"""Tiles of the distances between embeddings."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from chainer_reid._backends.cpu.kernels.elementwise import transpose_matrix
from chainer_reid._backends.cpu.kernels.exact_distances import compute_row_distances
from chainer_reid._backends.cpu.kernels.integer_product import IntegerPanels, multiply_codes
from chainer_reid._backends.cpu.kernels.scans import Terms
from chainer_reid._backends.cpu.operands import QUERY_FACTOR, OperandBuilder, RowBlock
from chainer_reid._backends.cpu.precision import (
    FLOAT32,
    Precision,
    PrecisionSelector,
    list_precisions,
)
from chainer_reid._backends.cpu.prepared_gallery import RANGE_ALIGNMENT, CpuPreparedGallery
from chainer_reid._backends.cpu.rows import KernelRows
from chainer_reid._backends.cpu.tiles import Tile, TileSource, create_zero_terms
from chainer_reid._core import tuning
from chainer_reid._core.arrays import Float32Array, Float64Array, IndexArray
from chainer_reid._core.partition import divide_up, list_indices, round_up, split_by_size
from chainer_reid._core.threads import raise_if_cancelled
from chainer_reid._distances.metrics import COSINE_KERNEL, Metric


def _split_rows(rows: IndexArray) -> list[IndexArray]:
    """Divide rows into tiles, each but the last with a multiple of the kernels' row count."""
    block_count = divide_up(len(rows), tuning.TILE_ROWS)
    step = min(round_up(divide_up(len(rows), max(block_count, 1)), 12), tuning.TILE_ROWS) or 1
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def _select_representatives(
    representative_indices: IndexArray | None, rows: IndexArray
) -> IndexArray | None:
    """Return, for each of ``rows``, the position of its first duplicate among them."""
    if representative_indices is None:
        return None
    _, first_positions, inverse = np.unique(representative_indices[rows], True, True)
    return first_positions[inverse].astype(np.int64)


class _Multiplier:
    """Fills tiles for one block of queries, in a buffer that it reuses."""

    def __init__(self, queries: RowBlock) -> None:
        self.queries, self._buffer = queries, np.empty(0, np.float32)

    def _get_buffer(self, row_count: int, column_count: int) -> Float32Array:
        if len(self._buffer) < row_count * column_count:
            self._buffer = np.empty(row_count * column_count, np.float32)
        return self._buffer[: row_count * column_count].reshape(row_count, column_count)

    def multiply_panels(
        self,
        rows: IndexArray,
        block: slice,
        precision: Precision,
        panels: IntegerPanels,
        terms: Terms,
    ) -> Tile:
        codes, (lower, upper) = self.queries.get_codes(precision)
        values = self._get_buffer(len(rows), len(panels.scales))
        multiply_codes(precision.instructions, codes, rows, panels, values)
        return Tile(rows, block, values, (lower[rows], upper[rows]), terms)

    def multiply(
        self, rows: IndexArray, block: slice, precision: Precision, gallery: RowBlock
    ) -> Tile:
        matrix, representatives = gallery.float_rows.matrix, gallery.representative_indices
        is_collapsed = representatives is not None and (
            4 * np.count_nonzero(representatives == np.arange(len(matrix))) < len(matrix)
        )
        if precision != FLOAT32 and not is_collapsed:
            tile = self.multiply_panels(rows, block, precision, *gallery.get_panels(precision))
            tile.representative_indices = representatives
            return tile
        is_contiguous = rows[-1] - rows[0] + 1 == len(rows)
        queries = self.queries.float_rows.matrix[
            slice(rows[0], rows[-1] + 1) if is_contiguous else rows
        ]
        values, (lower, upper) = self._get_buffer(len(rows), len(matrix)), self.queries.float_terms
        if representatives is not None and is_collapsed:
            distinct, columns = np.unique(representatives, return_inverse=True)
            np.take(queries @ matrix[distinct].T, columns, axis=1, out=values, mode="clip")
        else:
            np.matmul(queries, matrix.T, out=values)
        return Tile(
            rows, block, values, (lower[rows], upper[rows]), gallery.float_terms, representatives
        )


class EmbeddingTiles(TileSource):
    def __init__(
        self,
        query: KernelRows,
        gallery: KernelRows,
        metric: Metric,
        prepared: CpuPreparedGallery | None,
    ) -> None:
        self._query, self._gallery, self._metric, self._prepared = query, gallery, metric, prepared
        self.shape = query_count, gallery_count = len(query.reader), len(gallery.reader)
        self._dimension_count = query.reader.dimension_count
        self._has_stored_codes = prepared is not None and prepared.precision != FLOAT32
        cost = query_count * gallery_count * self._dimension_count
        self._is_screened = cost > tuning.MAX_UNSCREENED_COST and (
            self._has_stored_codes or query_count > tuning.MAX_UNSCREENED_QUERIES
        )
        self._is_worth_quantizing = self._has_stored_codes or cost >= tuning.MIN_INTEGER_COST
        # Without a matrix product, float64 is about 16 times slower.
        self.cost_per_pair = self._dimension_count * (1 if self._is_screened else 16)
        self.is_symmetric = self._is_screened and query is gallery
        self.uses_blas = self._is_screened and not (self._has_stored_codes and query_count == 1)

    @cached_property
    def _builder(self) -> OperandBuilder:
        return (
            self._prepared.builder
            if self._prepared
            else OperandBuilder(self._gallery, self._metric)
        )

    @property
    def distance_scale(self) -> float:
        return self._builder.distance_scale if self._is_screened else 1.0

    def validate(self, allow_deferral: bool, thread_count: int) -> None:
        limit = self._metric.max_abs_coordinate
        self._query.check_finite(limit, thread_count=thread_count)
        if self._gallery is self._query or self._prepared:
            return
        # Reading a row for a tile checks it at no cost, but the exact cosine skips some reads.
        if allow_deferral and (
            self._is_screened
            or self._metric.kernel_id != COSINE_KERNEL
            or self._has_no_zero_query()
        ):
            self._gallery.check_excluded(limit, thread_count)
        else:
            self._gallery.check_finite(limit, thread_count=thread_count)

    def _has_no_zero_query(self) -> bool:
        array, rows = self._query.get_rows(list_indices(self.shape[0]))
        return bool(array[rows].any(axis=1).all())

    def compute_pair_distances(
        self, query_indices: IndexArray, gallery_indices: IndexArray
    ) -> Float64Array:
        is_resident = self._query.is_resident and self._gallery.is_resident
        chunk_size = tuning.CHUNK_ELEMENTS * (256 if is_resident else 4) // self._dimension_count
        if len(gallery_indices) > max(chunk_size, 1):
            return np.concatenate(
                [
                    self.compute_pair_distances(query_indices[chunk], gallery_indices[chunk])
                    for chunk in split_by_size(len(gallery_indices), chunk_size)
                ]
            )
        raise_if_cancelled()
        distances = compute_row_distances(
            self._metric.kernel_id,
            *self._query.get_rows(query_indices),
            *self._gallery.get_rows(gallery_indices),
        )
        limit = self._metric.max_abs_coordinate
        is_in_range = abs(distances) < limit**2 / 4
        if not is_in_range.all():
            self._gallery.check_finite(limit, np.unique(gallery_indices[~is_in_range]))
        return distances

    def iterate_tiles(self, query_indices: IndexArray, gallery_range: slice) -> Iterator[Tile]:
        iterate = self._iterate_product_tiles if self._is_screened else self._iterate_exact_tiles
        return iterate(query_indices, gallery_range)

    def _iterate_exact_tiles(
        self, query_indices: IndexArray, gallery_range: slice
    ) -> Iterator[Tile]:
        row_count = len(query_indices)
        column_count = tuning.TILE_ROWS * tuning.TILE_COLUMNS // 8 // row_count
        for block in split_by_size(gallery_range, column_count):
            columns = list_indices(block)
            # All queries visit a gallery row while it is in cache.
            distances = self.compute_pair_distances(
                np.tile(query_indices, len(columns)),
                columns.repeat(row_count) if row_count > 1 else columns,
            )
            with np.errstate(over="ignore"):
                values = np.ascontiguousarray(distances.reshape(-1, row_count).T, np.float32)
            terms = create_zero_terms(row_count), create_zero_terms(len(columns))
            yield Tile(list_indices(row_count), block, values, *terms)

    def _create_selector(self, row_count: int, query_count: int) -> PrecisionSelector:
        has_enough_queries = self._has_stored_codes or query_count >= tuning.MIN_INTEGER_QUERIES
        is_quantized = self._is_worth_quantizing and has_enough_queries
        precisions = list_precisions(self._dimension_count) if is_quantized else [FLOAT32]
        return PrecisionSelector(precisions, row_count, self._dimension_count)

    def _choose_column_count(self, query_count: int, reads_stored_codes: bool) -> int:
        row_count, column_count = tuning.TILE_ROWS, tuning.TILE_COLUMNS
        if reads_stored_codes:
            column_count *= max(1, row_count // (4 * query_count))
        else:  # widen the tile while the gallery block stays in cache
            column_count *= max(1, row_count // max(query_count, 2 * self._dimension_count))
            column_count = min(
                column_count, max(1, 4 * row_count * column_count // self._dimension_count)
            )
        return round_up(column_count, RANGE_ALIGNMENT) if self._has_stored_codes else column_count

    def _iterate_product_tiles(
        self, query_indices: IndexArray, gallery_range: slice
    ) -> Iterator[Tile]:
        count, prepared = len(query_indices), self._prepared
        multiplier = _Multiplier(RowBlock(self._builder, self._query, query_indices, QUERY_FACTOR))
        selector, start = self._create_selector(count, count), gallery_range.start
        moved_count = count
        while start < gallery_range.stop:
            if moved_count:
                groups = [
                    (level, rows)
                    for level in range(len(selector.precisions))
                    for rows in _split_rows(list_indices(count)[selector.levels == level])
                ]
            is_stored = self._has_stored_codes and groups[-1][0] == 0
            column_count = self._choose_column_count(count, is_stored)
            # While many queries move, narrow tiles limit the work done in the wrong precision.
            if (
                8 * moved_count >= count >= tuning.MIN_INTEGER_QUERIES
                and selector.precisions[groups[0][0]] != FLOAT32
            ):
                column_count = min(column_count, 4 * RANGE_ALIGNMENT)
            block = slice(start, min(start + column_count, gallery_range.stop))
            gallery = (
                None if is_stored else RowBlock(self._builder, self._gallery, list_indices(block))
            )
            for level, rows in groups:
                precision = selector.precisions[level]
                if gallery is not None:
                    tile = multiplier.multiply(rows, block, precision, gallery)
                elif prepared is not None:
                    tile = multiplier.multiply_panels(
                        rows, block, precision, *prepared.get_panels(block)
                    )
                yield tile
                selector.observe(rows, level, tile.ambiguous_counts, tile.column_count)
            start = block.stop
            moved_count = selector.update_levels(2 * (start - gallery_range.start))

    def iterate_symmetric_tiles(
        self, blocks: list[slice], block_index: int
    ) -> Iterator[tuple[int, Tile]]:
        query_indices, block_count = list_indices(blocks[block_index]), len(blocks)
        multiplier = _Multiplier(RowBlock(self._builder, self._query, query_indices, QUERY_FACTOR))
        # A product serves the rows of two blocks, so the whole block has one precision.
        selector = self._create_selector(1, len(query_indices))
        row_groups = _split_rows(query_indices - blocks[block_index].start)
        buffer = np.empty(max(map(len, row_groups)) * (len(query_indices) + 1), np.float32)
        for step in range(block_count // 2 + 1):
            other_index = (block_index + step) % block_count
            if 2 * step == block_count and block_index > other_index:
                continue
            columns = list_indices(blocks[other_index])
            gallery = RowBlock(self._builder, self._gallery, columns)
            for rows in row_groups:
                level = int(selector.levels[0])
                tile = multiplier.multiply(
                    rows, blocks[other_index], selector.precisions[level], gallery
                )
                yield block_index, tile
                if step:
                    values = buffer[: len(columns) * len(rows)].reshape(len(columns), len(rows))
                    transpose_matrix(tile.values, values)
                    first, last = query_indices[rows[[0, -1]]].tolist()
                    mirrored = Tile(
                        list_indices(len(columns)),
                        slice(first, last + 1),
                        values,
                        tile.column_terms,
                        tile.row_terms,
                        _select_representatives(multiplier.queries.representative_indices, rows),
                    )
                    yield other_index, mirrored
                # The diagonal block has each item's own class, so it is not typical.
                if step or block_count == 1 or level == 0:
                    selector.observe(0, level, 2 * tile.ambiguous_counts.mean(), tile.column_count)
                    selector.update_levels()
