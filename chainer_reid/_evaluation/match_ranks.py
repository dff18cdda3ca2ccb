"""The rank of every match: its position among the matches, plus the non-matches before it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from chainer_reid._backends.interface import NO_GROUPS, Backend, BinEdges, Groups, NonMatchCounts
from chainer_reid._core import csr, tuning
from chainer_reid._core.arrays import Array, BoolArray, Float64Array, HostArray, IndexArray, to_host
from chainer_reid._core.jit import jit_kernel
from chainer_reid._core.partition import divide_up, split_by_weight
from chainer_reid._distances.sources import DistanceSource
from chainer_reid._evaluation.dominant_identity import count_by_exchanged_roles, exchange_roles
from chainer_reid.protocols.pair_rule import PairRule

TIE_RULES = ("worst", "index", "expected")


class MatchRanks(NamedTuple):
    """The ascending ranks, from 1, of some queries' matches, as non-empty CSR lists."""

    query_indices: IndexArray
    offsets: IndexArray
    ranks: HostArray  #: int64, or float64 if they are expectations

    @property
    def match_counts(self) -> IndexArray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def first_ranks(self) -> IndexArray:
        return self.ranks[self.offsets[:-1]]

    @property
    def last_ranks(self) -> IndexArray:
        return self.ranks[self.offsets[1:] - 1]


class BinCounts(NamedTuple):
    """Query ``query_indices[i]`` has the rows ``starts[i]:stops[i]`` of ``counts``, one a match.

    A row holds, for each group, the non-matches between that match and the previous one.
    With ``ties='expected'``, each distinct match distance has two rows instead: the non-matches
    before it, and those at it.
    """

    query_indices: IndexArray
    starts: IndexArray
    stops: IndexArray
    counts: IndexArray
    distances: Array  #: of each row, on any device; it may be empty unless they were requested
    tied_match_counts: IndexArray | None = None  #: the matches at each distinct distance
    first_bin_flags: BoolArray | None = None  #: as in ``NonMatchCounts``

    def get_first_distances(self) -> Float64Array:
        """Return the distance of the nearest match of each query that has one."""
        rows = self.starts[self.stops > self.starts] + (self.tied_match_counts is not None)
        return to_host(self.distances)[rows]

    def compute_ranks(self) -> MatchRanks:
        has_match = self.stops > self.starts
        starts, stops = self.starts[has_match], self.stops[has_match]
        totals = self.counts.ravel() if self.counts.shape[1] == 1 else self.counts.sum(axis=1)
        offsets, ranks = np.zeros(len(starts) + 1, np.int64), np.empty(len(totals), np.int64)
        _accumulate_ranks(starts, stops, totals, offsets, ranks)
        return MatchRanks(self.query_indices[has_match], offsets, ranks[: offsets[-1]])


@jit_kernel
def _accumulate_ranks(
    starts: IndexArray,
    stops: IndexArray,
    counts: IndexArray,
    offsets: IndexArray,
    ranks: IndexArray,
) -> None:
    position = 0
    for i in range(len(starts)):
        rank = 0
        for count in counts[starts[i] : stops[i]]:
            rank += count + 1
            ranks[np.uint64(position)] = rank
            position += 1
        offsets[i + 1] = position


def partition_queries(edge_counts: IndexArray, groups: Groups = NO_GROUPS) -> list[IndexArray]:
    """Divide the queries that have edges into batches of bounded memory."""
    queries = np.flatnonzero(edge_counts).astype(np.int64, copy=False)
    # A flag takes one byte, and a counter eight.
    weights = edge_counts[queries] * groups.counters_per_bin + divide_up(groups.flags_per_query, 8)
    return [queries[batch] for batch in split_by_weight(weights, tuning.BATCH_COUNTERS)]


def bracket_distances(distances: Float64Array) -> Float64Array:
    """Insert the previous float before each distance, so that every other bin holds its ties."""
    return np.column_stack([np.nextafter(distances, -np.inf), distances]).ravel()


def _build_tie_edges(matches: BinEdges) -> tuple[BinEdges, IndexArray]:
    """Return two edges for each distinct distance of a query, and the matches at it."""
    query_indices, starts, stops, distances, _ = matches._replace(gallery_indices=None).compact()
    is_first = np.ones(len(distances), bool)
    is_first[1:] = distances[1:] != distances[:-1]
    is_first[starts] = True
    positions, first_indices = 2 * csr.compute_offsets(is_first), np.flatnonzero(is_first)
    edges = bracket_distances(distances[first_indices])
    return (
        BinEdges(query_indices, positions[starts], positions[stops], edges),
        np.diff(first_indices, append=len(distances)),
    )


def count_before_matches(
    count_non_matches: Callable[[BinEdges], NonMatchCounts], matches: BinEdges, ties: str
) -> BinCounts | None:
    """Return None if there is no match."""
    edges, tied_match_counts = matches, None
    if ties == "expected":
        edges, tied_match_counts = _build_tie_edges(matches)
    elif ties == "worst":
        edges = matches._replace(gallery_indices=None)
    if not len(edges.query_indices):
        return None
    counts, flags = count_non_matches(edges)
    starts, stops = to_host(edges.starts), to_host(edges.stops)
    return BinCounts(
        edges.query_indices, starts, stops, counts, edges.distances, tied_match_counts, flags
    )


def iterate_bin_counts(
    backend: Backend,
    source: DistanceSource,
    rule: PairRule,
    ties: str,
    groups: Groups = NO_GROUPS,
    needs_distances: bool = False,
) -> Iterator[BinCounts]:
    """Yield the counts of one batch of queries at a time."""
    positive_counts = rule.count_positives()
    is_dominant = positive_counts > tuning.DOMINANT_IDENTITY_FRACTION * source.shape[1]
    needs_matches = (
        needs_distances or groups is not NO_GROUPS or ties == "expected" or rule.has_positive_lists
    )
    if not needs_matches and positive_counts[is_dominant].sum() > tuning.MIN_EXCHANGED_MATCHES:
        exchanged_rule = exchange_roles(rule, int(is_dominant.argmax()))
        for query_indices in partition_queries(positive_counts * is_dominant):
            offsets, counts = count_by_exchanged_roles(
                backend, source, exchanged_rule, query_indices, ties
            )
            yield BinCounts(query_indices, offsets[:-1], offsets[1:], counts[:, None], np.empty(0))
        positive_counts[is_dominant] = 0
    count_non_matches = partial(backend.count_non_matches, source, rule, groups=groups)
    for query_indices in partition_queries(positive_counts, groups):
        matches = backend.sort_matches(source, rule, query_indices)
        if batch := count_before_matches(count_non_matches, matches, ties):
            yield batch
