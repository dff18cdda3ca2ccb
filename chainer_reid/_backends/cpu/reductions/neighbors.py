"""The reductions behind search: each query's k nearest items, or those within a radius."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from chainer_reid._backends.cpu.kernels import scans
from chainer_reid._backends.cpu.scheduler import Workspace, reduce_tiles
from chainer_reid._backends.cpu.tiles import Tile, TileSource
from chainer_reid._backends.interface import NeighborLists, Neighbors
from chainer_reid._core import csr, tuning
from chainer_reid._core.arrays import Float32Array, Float64Array, HostArray, IndexArray
from chainer_reid.protocols.pair_rule import PairRule


class PairDistances(NamedTuple):
    """Pairs and their exact distances."""

    query_indices: IndexArray
    gallery_indices: IndexArray
    distances: Float64Array

    def select(self, indices: HostArray) -> PairDistances:
        return PairDistances._make(column[indices] for column in self)


EMPTY_PAIRS = PairDistances(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


def merge_top_k(parts: Iterable[PairDistances], k: int = sys.maxsize) -> PairDistances:
    """Merge ``parts`` into at most ``k`` pairs a query, nearest first."""
    pairs = PairDistances(*map(np.concatenate, zip(*parts)))
    pairs = pairs.select(pairs.query_indices.argsort(kind="stable"))
    offsets = np.flatnonzero(np.diff(pairs.query_indices, prepend=-1, append=-1))
    csr.sort_lists(pairs.distances, pairs.gallery_indices, offsets)
    return pairs.select(csr.concatenate_ranges(offsets[:-1], np.minimum(np.diff(offsets), k)))


class Selection(NamedTuple):
    """The ``k`` least distances times ``sign``, or with a ``radius`` all within it."""

    k: int = 1
    sign: float = 1.0
    radius: float | None = None


class NeighborAccumulator:
    """Defers the exact distances of a block of queries until the bounds exclude all they can."""

    def __init__(
        self,
        source: TileSource,
        rule: PairRule | None,
        selection: Selection,
        query_block: slice,
        workspace: Workspace,
    ) -> None:
        self._source, self._rule, self._selection = source, rule, selection
        self._first_query, self._workspace = query_block.start, workspace
        limit = np.inf if selection.radius is None else selection.radius
        shape = query_block.stop - query_block.start, selection.k
        self._upper_bounds = np.full(shape, source.scale_distances(np.array(limit)), np.float32)
        capacity = tuning.PENDING_CANDIDATES_PER_NEIGHBOR * shape[0] * (selection.k + 4)
        index_dtype = np.int32 if source.shape[1] < 2**31 else np.int64
        self._pending: HostArray = np.empty((3, capacity), index_dtype)
        self._pending_bounds, self._pending_count = np.empty(capacity, np.float32), 0
        self._parts = [EMPTY_PAIRS]
        # Ties go to the lower index, so only the first duplicates of an embedding can be selected.
        self._max_duplicates = selection.k
        ignores_positives_only = rule is None or (
            rule.depends_on_ids_only and not rule.has_positive_lists
        )
        if selection.radius is not None or not ignores_positives_only:
            self._max_duplicates = sys.maxsize
        elif rule is not None:
            self._max_duplicates += int(rule.count_positives()[query_block].max())

    def _mask_surplus_duplicates(self, tile: Tile) -> scans.TileArrays:
        arrays, representatives = tile.get_arrays(), tile.representative_indices
        if representatives is None or self._max_duplicates >= tile.column_count:
            return arrays
        order = representatives.argsort(kind="stable")
        duplicate_numbers = np.arange(len(order)) - representatives[order].searchsorted(
            representatives[order]
        )
        lower, upper = (terms.copy() for terms in tile.column_terms)
        surplus = order[duplicate_numbers >= self._max_duplicates]
        lower[surplus] = upper[surplus] = np.nan
        return arrays._replace(column_terms=(lower, upper))

    def add_tile(self, tile: Tile) -> None:
        buffers = self._workspace.reserve(tile.entry_count)
        count = scans.select_candidates(
            self._mask_surplus_duplicates(tile),
            self._first_query,
            self._rule,
            self._selection.sign,
            self._upper_bounds,
            self._selection.radius is not None,
            buffers.indices,
            buffers.lower_bounds,
        )
        candidates, lower_bounds = buffers.indices[:3, :count], buffers.lower_bounds[:count]
        if self._pending_count + count > len(self._pending_bounds):
            self._remove_distant_candidates()
        if self._pending_count + count > len(self._pending_bounds):
            self._refine_candidates(candidates, lower_bounds)
            self._refine_pending()
            return
        added = slice(self._pending_count, self._pending_count + count)
        self._pending[:, added], self._pending_bounds[added] = candidates, lower_bounds
        self._pending_count += count

    def _remove_distant_candidates(self) -> None:
        self._pending_count = scans.remove_distant_candidates(
            self._pending, self._pending_bounds, self._pending_count, self._upper_bounds
        )

    def _refine_pending(self) -> None:
        count, self._pending_count = self._pending_count, 0
        self._refine_candidates(self._pending[:, :count], self._pending_bounds[:count])

    def _refine_candidates(self, candidates: HostArray, lower_bounds: Float32Array) -> None:
        if not len(lower_bounds):
            return
        # In the order of the queries, each query's embedding is read from memory once.
        order = (
            candidates[0].astype(np.min_scalar_type(len(self._upper_bounds))).argsort(kind="stable")
        )
        rows, gallery_indices, representatives = candidates.take(order, axis=1).astype(np.int64)
        query_indices, (k, sign, radius) = rows + self._first_query, self._selection
        if self._source.has_exact_tiles:
            distances = lower_bounds[order].astype(np.float64)
        else:
            distances = sign * self._source.compute_pair_distances(query_indices, representatives)
        pairs = PairDistances(query_indices, gallery_indices, distances)
        if radius is not None:
            self._parts.append(pairs.select(distances <= radius))
            return
        (nearest,) = self._parts
        if len(nearest.distances) == self._upper_bounds.size:  # sort only those before the k-th
            kth = nearest.select(rows * k + k - 1)
            precedes_tie = (distances == kth.distances) & (gallery_indices < kth.gallery_indices)
            pairs = pairs.select((distances < kth.distances) | precedes_tie)
        self._parts = [merge_top_k([nearest, pairs], k)]

    def finish(self) -> list[PairDistances]:
        self._remove_distant_candidates()
        self._refine_pending()
        self._pending, self._pending_bounds = self._pending[:, :0].copy(), np.empty(0, np.float32)
        return self._parts


class _AccumulatorGroup(NamedTuple):
    """Several selections from the same tiles."""

    accumulators: list[NeighborAccumulator]

    def add_tile(self, tile: Tile) -> None:
        for accumulator in self.accumulators:
            accumulator.add_tile(tile)

    def finish(self) -> list[list[PairDistances]]:
        return [accumulator.finish() for accumulator in self.accumulators]


def _collect_pairs(
    source: TileSource, rule: PairRule | None, thread_count: int, *selections: Selection
) -> list[PairDistances]:
    """Return each selection's pairs, ordered by query, distance and gallery index."""
    workspace = Workspace()

    def create_accumulators(block: slice) -> _AccumulatorGroup:
        return _AccumulatorGroup(
            [NeighborAccumulator(source, rule, x, block, workspace) for x in selections]
        )

    query_indices = np.arange(source.shape[0], dtype=np.int64)
    blocks, results = zip(*reduce_tiles(source, query_indices, create_accumulators, thread_count))
    is_gallery_divided = len({block.start for block in blocks}) < len(blocks)
    merged = []
    for (k, _, radius), by_block in zip(selections, zip(*results)):
        parts = [part for block_parts in by_block for part in block_parts]
        if radius is None and not is_gallery_divided:
            merged.append(PairDistances._make(map(np.concatenate, zip(*parts))))
        else:
            merged.append(merge_top_k(parts, k if radius is None else sys.maxsize))
    return merged


def _arrange_top_k(pairs: PairDistances, query_count: int, k: int) -> Neighbors:
    if len(pairs.distances) == query_count * k:
        return Neighbors(pairs.distances.reshape(-1, k), pairs.gallery_indices.reshape(-1, k))
    is_filled = np.arange(k) < np.bincount(pairs.query_indices, minlength=query_count)[:, None]
    distances, indices = np.full(is_filled.shape, np.inf), np.full(is_filled.shape, -1, np.int64)
    distances[is_filled], indices[is_filled] = pairs.distances, pairs.gallery_indices
    return Neighbors(distances, indices)


def select_top_k(source: TileSource, rule: PairRule | None, k: int, thread_count: int) -> Neighbors:
    return _arrange_top_k(
        _collect_pairs(source, rule, thread_count, Selection(k))[0], source.shape[0], k
    )


def select_top_k_and_max(
    source: TileSource, k: int, thread_count: int
) -> tuple[Neighbors, Float64Array]:
    nearest, farthest = _collect_pairs(
        source, None, thread_count, Selection(k), Selection(sign=-1.0)
    )
    return _arrange_top_k(nearest, source.shape[0], k), -farthest.distances


def select_within_radius(
    source: TileSource, rule: PairRule | None, radius: float, thread_count: int
) -> NeighborLists:
    (pairs,) = _collect_pairs(source, rule, thread_count, Selection(radius=radius))
    offsets = csr.compute_offsets(np.bincount(pairs.query_indices, minlength=source.shape[0]))
    return NeighborLists(offsets, pairs.distances, pairs.gallery_indices)
