"""The CPU implementation of :class:`~chainer_reid._backends.interface.Backend`."""

from __future__ import annotations

from functools import cached_property
from typing import cast

import numpy as np

from chainer_reid._backends.cpu import batch_distances, sparse_vectors
from chainer_reid._backends.cpu.batch_losses import (
    CpuTripletLoss,
    compute_class_offsets,
    index_classes,
)
from chainer_reid._backends.cpu.embedding_tiles import EmbeddingTiles
from chainer_reid._backends.cpu.hamming_tiles import HammingTiles
from chainer_reid._backends.cpu.matrix_tiles import MatrixTiles
from chainer_reid._backends.cpu.prepared_gallery import CpuPreparedGallery
from chainer_reid._backends.cpu.reductions import histogram, neighbors
from chainer_reid._backends.cpu.reranked_tiles import RerankedTiles
from chainer_reid._backends.cpu.rows import KernelRows
from chainer_reid._backends.cpu.tiles import TileSource
from chainer_reid._backends.interface import (
    NO_GROUPS,
    BinEdges,
    Groups,
    NeighborLists,
    Neighbors,
    NonMatchCounts,
)
from chainer_reid._backends.source_cache import SourceCache
from chainer_reid._core import csr, tuning
from chainer_reid._core.arrays import Float32Array, Float64Array, IndexArray
from chainer_reid._core.partition import split_by_count
from chainer_reid._core.row_reader import RowReader
from chainer_reid._core.threads import get_num_threads, map_parallel
from chainer_reid._distances.metrics import HAMMING
from chainer_reid._distances.sources import (
    DistanceSource,
    EmbeddingSource,
    MatrixSource,
    RerankedSource,
)
from chainer_reid.protocols.pair_rule import PairRule


class CpuBackend(SourceCache[KernelRows, TileSource]):
    xp = np

    compute_distance_matrix = staticmethod(batch_distances.compute_distance_matrix)
    compute_triplet_loss = CpuTripletLoss
    expand_reciprocal_sets = staticmethod(sparse_vectors.expand_reciprocal_sets)
    average_rows = staticmethod(sparse_vectors.average_rows)
    transpose_rows = staticmethod(sparse_vectors.transpose_rows)
    prepare_gallery = CpuPreparedGallery
    index_classes = staticmethod(index_classes)
    compute_class_offsets = staticmethod(compute_class_offsets)

    @cached_property
    def _thread_count(self) -> int:
        return get_num_threads()

    def _create_rows(self, reader: RowReader) -> KernelRows:
        return KernelRows(reader)

    def _create_tiles(self, source: DistanceSource) -> TileSource:
        if isinstance(source, MatrixSource):
            return MatrixTiles(source)
        if isinstance(source, RerankedSource):
            return RerankedTiles(source, self._get_tiles(source.base))
        if source.metric == HAMMING:
            return HammingTiles(source.query, source.gallery)
        prepared = cast("CpuPreparedGallery | None", source.prepared_gallery)
        gallery = (
            KernelRows(source.gallery, may_convert=False)
            if prepared
            else self._get_rows(source.gallery)
        )
        return EmbeddingTiles(self._get_rows(source.query), gallery, source.metric, prepared)

    def _split_pairs(self, source: TileSource, length: int, pair_count: int) -> list[slice]:
        """Divide ``length`` indices, which stand for ``pair_count`` pairs, between threads."""
        cost = pair_count * (tuning.MATCH_COST + 16 * source.cost_per_pair)
        task_count = min(self._thread_count, 1 + cost // (2 * tuning.MIN_TASK_COST))
        return split_by_count(length, task_count) or [slice(0, 0)]

    def validate_source(self, source: DistanceSource, allow_deferral: bool = False) -> None:
        self._get_tiles(source).validate(allow_deferral, self._thread_count)

    def compute_pair_distances(
        self, source: DistanceSource, query_indices: IndexArray, gallery_indices: IndexArray
    ) -> Float64Array:
        tiles = self._get_tiles(source)
        parts = map_parallel(
            lambda pairs: tiles.compute_pair_distances(
                query_indices[pairs], gallery_indices[pairs]
            ),
            self._split_pairs(tiles, len(query_indices), len(query_indices)),
            self._thread_count,
        )
        return np.concatenate(parts)

    def sort_matches(
        self, source: DistanceSource, rule: PairRule, query_indices: IndexArray
    ) -> BinEdges:
        tiles = self._get_tiles(source)

        def sort_block(block: slice) -> tuple[IndexArray, Float64Array, IndexArray]:
            offsets, gallery_indices = rule.list_matches(query_indices[block])
            lengths = offsets[1:] - offsets[:-1]
            pair_queries = np.repeat(query_indices[block], lengths)
            distances = tiles.compute_pair_distances(pair_queries, gallery_indices)
            csr.sort_lists(distances, gallery_indices, offsets)
            return lengths, distances, gallery_indices

        pair_count = int(rule.count_positives()[query_indices].sum())
        blocks = self._split_pairs(tiles, len(query_indices), pair_count)
        parts = map_parallel(sort_block, blocks, self._thread_count)
        lengths, distances, gallery_indices = map(np.concatenate, zip(*parts))
        offsets = csr.compute_offsets(lengths[lengths > 0])
        return BinEdges(
            query_indices[lengths > 0], offsets[:-1], offsets[1:], distances, gallery_indices
        )

    def count_non_matches(
        self, source: DistanceSource, rule: PairRule, edges: BinEdges, groups: Groups = NO_GROUPS
    ) -> NonMatchCounts:
        tiles = self._get_tiles(source)
        return histogram.count_non_matches(tiles, rule, edges, groups, self._thread_count)

    def select_top_k(self, source: DistanceSource, rule: PairRule | None, k: int) -> Neighbors:
        tiles = self._get_tiles(source)
        if rule is None and isinstance(tiles, HammingTiles):
            return tiles.select_top_k(k, self._thread_count)
        return neighbors.select_top_k(tiles, rule, k, self._thread_count)

    def select_top_k_and_max(
        self, source: EmbeddingSource, k: int
    ) -> tuple[Neighbors, Float64Array]:
        return neighbors.select_top_k_and_max(self._get_tiles(source), k, self._thread_count)

    def select_within_radius(
        self, source: DistanceSource, rule: PairRule | None, radius: float
    ) -> NeighborLists:
        tiles = self._get_tiles(source)
        return neighbors.select_within_radius(tiles, rule, radius, self._thread_count)

    def compute_bounds(self, source: DistanceSource) -> tuple[Float32Array, Float32Array, float]:
        tiles, (query_count, gallery_count) = self._get_tiles(source), source.shape
        bounds = np.full((2, query_count, gallery_count), np.nan, np.float32)
        for tile in tiles.iterate_tiles(np.arange(query_count), slice(0, gallery_count)):
            for bound, rows, columns in zip(bounds, tile.row_terms, tile.column_terms):
                values = tile.values[:, : tile.column_count]
                bound[tile.rows, tile.gallery_range] = values + columns + rows[:, None]
        return bounds[0], bounds[1], tiles.distance_scale
