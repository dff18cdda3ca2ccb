"""The reduction behind every score: the number of non-matches between consecutive bin edges."""

from __future__ import annotations

import numpy as np

from chainer_reid._backends.cpu.kernels import scans
from chainer_reid._backends.cpu.scheduler import Workspace, reduce_tiles
from chainer_reid._backends.cpu.tiles import NO_INDICES, Tile, TileSource
from chainer_reid._backends.interface import BinEdges, Groups, NonMatchCounts
from chainer_reid._core.arrays import BoolArray, IndexArray
from chainer_reid.protocols.pair_rule import PairRule


def _get_edge_range(edges: BinEdges, query_block: slice) -> slice:
    return slice(edges.starts[query_block.start], edges.stops[query_block.stop - 1])


class HistogramAccumulator:
    def __init__(
        self,
        source: TileSource,
        rule: PairRule,
        edges: BinEdges,
        groups: Groups,
        first_bin_flags: BoolArray,
        query_block: slice,
        workspace: Workspace,
    ) -> None:
        self._source, self._rule, self._groups, self._workspace = source, rule, groups, workspace
        edge_range = _get_edge_range(edges, query_block)
        self._query_indices = edges.query_indices[query_block]
        self._starts = edges.starts[query_block] - edge_range.start
        self._stops = edges.stops[query_block] - edge_range.start
        self._distances = edges.distances[edge_range]
        self._tie_breakers = (
            NO_INDICES if edges.gallery_indices is None else edges.gallery_indices[edge_range]
        )
        self._edge_tree = scans.build_edge_tree(source.scale_distances(self._distances))
        self._bin_counts = np.zeros((len(self._distances), groups.counters_per_bin), np.int64)
        # Threads that divide the gallery share these rows, which is safe: they only write True.
        self._first_bin_flags = first_bin_flags[query_block]

    def add_tile(self, tile: Tile) -> None:
        buffers, arrays = self._workspace.reserve(tile.entry_count), tile.get_arrays()
        ambiguous = scans.AmbiguousPairs(buffers.columns, buffers.indices)
        group_indices = self._groups.indices[tile.gallery_range]
        request_count = scans.count_screened_pairs(
            arrays,
            self._query_indices,
            self._rule,
            self._starts,
            self._stops,
            self._edge_tree,
            group_indices,
            self._bin_counts,
            self._first_bin_flags,
            buffers.lower_bounds,
            np.empty((3, tile.column_count), np.uint32),
            ambiguous,
        )
        if not request_count:
            return
        rows, columns = ambiguous.requests[:2, :request_count]
        if self._source.has_exact_tiles:
            exact_distances = tile.values[rows, columns].astype(np.float64)
        else:
            exact_distances = self._source.compute_pair_distances(
                self._query_indices[tile.rows][rows], tile.gallery_range.start + columns
            )
        scans.count_exact_pairs(
            arrays,
            ambiguous,
            exact_distances,
            self._starts,
            self._stops,
            self._distances,
            self._tie_breakers,
            group_indices,
            self._bin_counts,
            self._first_bin_flags,
        )

    def finish(self) -> IndexArray:
        return self._bin_counts


def _include_all_queries(edges: BinEdges, query_count: int) -> BinEdges:
    """Give the missing queries empty ranges of edges."""
    queries = np.arange(query_count, dtype=np.int64)
    stops = np.append(0, edges.stops)[edges.query_indices.searchsorted(queries, "right")]
    starts = stops.copy()
    starts[edges.query_indices] = edges.starts
    return edges._replace(query_indices=queries, starts=starts, stops=stops)


def count_non_matches(
    source: TileSource, rule: PairRule, edges: BinEdges, groups: Groups, thread_count: int
) -> NonMatchCounts:
    requested_rows: slice | IndexArray = slice(None)
    # With all queries, a symmetric source computes each pair once.
    if source.is_symmetric and 0.6 * source.shape[0] < len(edges.query_indices) < source.shape[0]:
        requested_rows, edges = edges.query_indices, _include_all_queries(edges, source.shape[0])
    bin_counts = np.zeros((len(edges.distances), groups.counters_per_bin), np.int64)
    flags = np.zeros((len(edges.query_indices), groups.flags_per_query), bool)
    workspace = Workspace()
    for block, counts in reduce_tiles(
        source,
        edges.query_indices,
        lambda block: HistogramAccumulator(source, rule, edges, groups, flags, block, workspace),
        thread_count,
    ):
        bin_counts[_get_edge_range(edges, block)] += counts
    return NonMatchCounts(bin_counts, flags[requested_rows])
