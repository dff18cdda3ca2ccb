"""Tiles of re-ranked distances: tiles of the base distance, blended in place."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from chainer_reid._backends.cpu.kernels import jaccard as kernels
from chainer_reid._backends.cpu.kernels.scans import Terms
from chainer_reid._backends.cpu.sparse_vectors import transpose_rows
from chainer_reid._backends.cpu.tiles import Tile, TileSource, create_zero_terms
from chainer_reid._core.arrays import Float64Array, IndexArray
from chainer_reid._distances.screening import BLEND_ERROR, MAX_SCALED_NORM
from chainer_reid._distances.sources import RerankedSource


class RerankedTiles(TileSource):
    def __init__(self, source: RerankedSource, base: TileSource) -> None:
        self._source, self._base = source, base
        self.shape, self.cost_per_pair = base.shape, base.cost_per_pair
        self.uses_blas = base.uses_blas

    def validate(self, allow_deferral: bool, thread_count: int) -> None:
        self._base.validate(allow_deferral, thread_count)

    def compute_pair_distances(
        self, query_indices: IndexArray, gallery_indices: IndexArray
    ) -> Float64Array:
        source, intersections = self._source, np.empty(len(query_indices))
        kernels.compute_pair_intersections(
            source.jaccard_vectors,
            source.query_vector_indices[query_indices],
            source.gallery_vector_indices[gallery_indices],
            intersections,
        )
        jaccard = np.maximum(1 - intersections / (2 - intersections), 0)
        base = self._base.compute_pair_distances(query_indices, gallery_indices)
        normalized = (base / source.normalizers[query_indices]) ** source.exponent
        return (1 - source.weight) * jaccard + source.weight * normalized

    def iterate_tiles(self, query_indices: IndexArray, gallery_range: slice) -> Iterator[Tile]:
        source, block = self._source, None
        with np.errstate(over="ignore"):
            normalizers = source.normalizers[query_indices] * self._base.distance_scale
        # Outside this range, float32 cannot bound the row's distances.
        is_usable = (normalizers > 1 / MAX_SCALED_NORM) & (normalizers < MAX_SCALED_NORM)
        factors = is_usable / np.where(is_usable, normalizers, 1)
        for tile in self._base.iterate_tiles(query_indices, gallery_range):
            if tile.gallery_range != block:
                block = tile.gallery_range
                columns = source.gallery_vector_indices[block]
                transposed_columns = transpose_rows(source.jaccard_vectors, columns)
            kernels.blend_tile(
                tile.values,
                tile.row_terms[0],
                tile.column_terms[0],
                factors[tile.rows].astype(np.float32),
                source.weight,
                source.exponent,
                source.jaccard_vectors,
                source.query_vector_indices[query_indices[tile.rows]],
                transposed_columns,
                np.zeros(tile.column_count),
            )
            if (representatives := tile.representative_indices) is not None:
                shares_vector = columns[representatives] == columns
                tile.representative_indices = np.where(
                    shares_vector, representatives, np.arange(len(columns))
                )
            tile.row_terms = self._compute_row_terms(tile, factors[tile.rows])
            tile.column_terms = create_zero_terms(tile.column_count)
            yield tile

    def _compute_row_terms(self, tile: Tile, factors: Float64Array) -> Terms:
        source, limit = self._source, self._source.max_normalized_distance
        (row_lower, row_upper), (column_lower, column_upper) = tile.row_terms, tile.column_terms
        widths = (row_upper - row_lower).astype(np.float64) + (column_upper - column_lower).max()
        widths = np.multiply(widths, factors, out=np.full(len(factors), limit), where=factors > 0)
        error = BLEND_ERROR * limit**source.exponent
        slope = source.weight * source.exponent * limit ** (source.exponent - 1)
        upper_terms = 1.01 * slope * np.minimum(widths, limit) + error
        return np.full(len(factors), -error, np.float32), upper_terms.astype(np.float32)
