"""The CUDA implementation of :class:`~chainer_reid._backends.interface.Backend`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import cast

import numpy as np

from chainer_reid._backends.cuda import batch, sparse_vectors
from chainer_reid._backends.cuda.launch import count_blocks, launch_kernel
from chainer_reid._backends.cuda.memory import DeviceMemory
from chainer_reid._backends.cuda.prepared_gallery import CudaPreparedGallery
from chainer_reid._backends.cuda.rows import DeviceRows, validate_readers
from chainer_reid._backends.cuda.structs import DeviceEdges
from chainer_reid._backends.cuda.tiles import (
    EmbeddingTiles,
    MatrixTiles,
    RerankedTiles,
    TileSource,
    TileTask,
)
from chainer_reid._backends.cuda.top_k import TopKAccumulator
from chainer_reid._backends.interface import (
    NO_GROUPS,
    BinEdges,
    Groups,
    NeighborLists,
    Neighbors,
    NonMatchCounts,
)
from chainer_reid._backends.source_cache import SourceCache
from chainer_reid._core import csr
from chainer_reid._core.arrays import Array, DeviceArray, IndexArray
from chainer_reid._core.progress import get_progress_callback
from chainer_reid._core.row_reader import BitReader, RowReader
from chainer_reid._distances.metrics import HAMMING, SQUARED_EUCLIDEAN
from chainer_reid._distances.sources import (
    DistanceSource,
    EmbeddingSource,
    MatrixSource,
    RerankedSource,
)
from chainer_reid.protocols.pair_rule import PairRule

_WARP_SIZE = 32


class CudaBackend(SourceCache[DeviceRows, TileSource]):
    compute_distance_matrix = batch.CudaDistanceMatrix
    compute_triplet_loss = batch.CudaTripletLoss
    prepare_gallery = CudaPreparedGallery
    index_classes = staticmethod(batch.index_classes)
    compute_class_offsets = staticmethod(batch.compute_class_offsets)
    expand_reciprocal_sets = staticmethod(sparse_vectors.expand_reciprocal_sets)
    average_rows = staticmethod(sparse_vectors.average_rows)
    transpose_rows = staticmethod(sparse_vectors.transpose_rows)

    def __init__(self) -> None:
        self._memory = DeviceMemory()
        self.xp = self._memory.xp
        super().__init__()

    def _create_rows(self, reader: RowReader) -> DeviceRows:
        return DeviceRows(self._memory, reader)

    def _create_tiles(self, source: DistanceSource) -> TileSource:
        if isinstance(source, MatrixSource):
            return MatrixTiles(self._memory, source)
        if isinstance(source, RerankedSource):
            return RerankedTiles(self._memory, source, self._get_tiles(source.base))
        if source.metric == HAMMING:  # between zeros and ones, it is the squared distance
            query, gallery = (
                self._create_rows(BitReader(x)) for x in (source.query, source.gallery)
            )
            return EmbeddingTiles(self._memory, query, gallery, SQUARED_EUCLIDEAN)
        query, gallery = self._get_rows(source.query), self._get_rows(source.gallery)
        prepared = cast("CudaPreparedGallery | None", source.prepared_gallery)
        return EmbeddingTiles(self._memory, query, gallery, source.metric, prepared)

    def _iterate_tiles(
        self, source: DistanceSource, query_indices: IndexArray | None = None
    ) -> Iterator[TileTask]:
        if query_indices is None:
            query_indices = np.arange(source.shape[0], dtype=np.int64)
        advance_progress = get_progress_callback()
        for task in self._get_tiles(source).iterate_tiles(query_indices):
            yield task
            advance_progress(task.tile.row_count * task.tile.column_count)

    def validate_source(self, source: DistanceSource, allow_deferral: bool = False) -> None:
        if isinstance(source, MatrixSource):
            validate_readers(self._memory, [source.matrix], math.inf)
            return
        source = source.base if isinstance(source, RerankedSource) else source
        is_gallery_checked = source.prepared_gallery or source.gallery is source.query
        readers = [source.query] if is_gallery_checked else [source.query, source.gallery]
        validate_readers(self._memory, readers, source.metric.max_abs_coordinate)

    def compute_pair_distances(
        self, source: DistanceSource, query_indices: Array, gallery_indices: Array
    ) -> DeviceArray:
        return self._get_tiles(source).compute_pair_distances(query_indices, gallery_indices)

    def sort_matches(
        self, source: DistanceSource, rule: PairRule, query_indices: IndexArray
    ) -> BinEdges:
        xp, query_count = self.xp, len(query_indices)
        host_offsets = csr.compute_offsets(rule.count_positives()[query_indices])
        offsets, stops = xp.asarray(host_offsets), xp.empty(query_count, np.int64)
        pair_queries, pair_items = (xp.empty(int(host_offsets[-1]), np.int64) for _ in range(2))
        launch_kernel(
            "lists.list_matches",
            count_blocks(query_count, _WARP_SIZE),
            self._memory.upload_rule(rule),
            query_count,
            xp.asarray(query_indices),
            offsets,
            xp.asarray(rule.positives.starts[query_indices]),
            self._memory.upload_once(rule.positives.indices),
            pair_queries,
            pair_items,
        )
        distances = self.compute_pair_distances(source, pair_queries, pair_items)
        launch_kernel("lists.sort_lists", query_count, offsets, distances, pair_items, stops)
        return BinEdges(query_indices, offsets[:-1], stops, distances, pair_items)

    def count_non_matches(
        self, source: DistanceSource, rule: PairRule, edges: BinEdges, groups: Groups = NO_GROUPS
    ) -> NonMatchCounts:
        xp, group_indices = self.xp, groups.indices if len(groups.indices) else None
        starts, stops, distances = map(xp.asarray, edges[1:4])
        tie_breakers = self._memory.upload_once(edges.gallery_indices)
        device_rule = self._memory.upload_rule(rule)
        bin_counts = xp.zeros((len(edges.distances), groups.counters_per_bin), np.int64)
        flags = xp.zeros((len(edges.query_indices), groups.flags_per_query), bool)
        for task in self._iterate_tiles(source, edges.query_indices) if bin_counts.size else ():
            launch_kernel(
                "histogram.count_non_matches",
                task.segment_grid,
                task.tile,
                task.source,
                device_rule,
                DeviceEdges(starts[task.row_slice], stops[task.row_slice], distances, tie_breakers),
                self._memory.upload_once(group_indices),
                groups.group_count,
                bin_counts,
                flags[task.row_slice] if flags.size else None,
                specialization=self._get_tiles(source).specialization,
            )
        host_flags = self._memory.download(flags) if flags.size else np.empty(flags.shape, bool)
        return NonMatchCounts(self._memory.download(bin_counts), host_flags)

    def _accumulate_top_k(
        self, source: DistanceSource, rule: PairRule | None, *requests: tuple[int, float]
    ) -> list[Neighbors]:
        tiles, device_rule = self._get_tiles(source), self._memory.upload_rule(rule)
        accumulators = [TopKAccumulator(tiles, device_rule, k, sign) for k, sign in requests]
        for task in self._iterate_tiles(source):
            for accumulator in accumulators:
                accumulator.add_tile(task)
        return [accumulator.merge_lists() for accumulator in accumulators]

    def select_top_k(self, source: DistanceSource, rule: PairRule | None, k: int) -> Neighbors:
        return self._accumulate_top_k(source, rule, (k, 1.0))[0]

    def select_top_k_and_max(
        self, source: EmbeddingSource, k: int
    ) -> tuple[Neighbors, DeviceArray]:
        nearest, farthest = self._accumulate_top_k(source, None, (k, 1.0), (1, -1.0))
        return nearest, -farthest.distances[:, 0]

    def select_within_radius(
        self, source: DistanceSource, rule: PairRule | None, radius: float
    ) -> NeighborLists:
        xp, device_rule = self.xp, self._memory.upload_rule(rule)

        def collect_pairs(cursors: DeviceArray, *outputs: DeviceArray | None) -> DeviceArray:
            for task in self._iterate_tiles(source):
                launch_kernel(
                    "histogram.collect_within_radius",
                    task.segment_grid,
                    task.tile,
                    task.source,
                    device_rule,
                    float(radius),
                    cursors,
                    *outputs,
                    specialization=self._get_tiles(source).specialization,
                )
            return cursors

        # The first pass counts, so that the second cannot overflow its output.
        offsets = csr.compute_offsets(
            collect_pairs(xp.zeros(source.shape[0], np.int64), None, None)
        )
        pair_count = int(offsets[-1])
        lists = NeighborLists(offsets, xp.empty(pair_count), xp.empty(pair_count, np.int64))
        collect_pairs(offsets[:-1].copy(), *lists[1:])
        launch_kernel("lists.sort_lists", source.shape[0], *lists, None)
        return lists

    def compute_bounds(self, source: DistanceSource) -> tuple[DeviceArray, DeviceArray, float]:
        lower, upper = (self.xp.full(source.shape, np.nan, np.float32) for _ in range(2))
        for rows, tile, _ in self._iterate_tiles(source):
            values, columns = (
                tile.values[: tile.row_count, : tile.column_count],
                slice(tile.column_count),
            )
            block = (
                rows,
                slice(tile.first_gallery_index, tile.first_gallery_index + tile.column_count),
            )
            lower[block] = (
                values + tile.column_lower[columns] + tile.row_lower[: tile.row_count, None]
            )
            upper[block] = (
                values + tile.column_upper[columns] + tile.row_upper[: tile.row_count, None]
            )
        return lower, upper, float(tile.distance_scale[0])
