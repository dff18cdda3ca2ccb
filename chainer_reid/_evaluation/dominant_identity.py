"""Bin counts for queries whose identity fills most of the gallery.

Computing and sorting nearly every distance would cost more than a full sort. So the roles are
exchanged: the few non-matches are the bin edges, and the matches between them are counted.
"""

from __future__ import annotations

import numpy as np

from chainer_reid._backends.interface import Backend, BinEdges
from chainer_reid._core import csr
from chainer_reid._core.arrays import IndexArray, to_host
from chainer_reid._distances.sources import DistanceSource
from chainer_reid.protocols.pair_rule import PairRule, create_pair_rule


def exchange_roles(rule: PairRule, query_index: int) -> PairRule:
    """Return the rule with matches and non-matches exchanged, for queries with this one's id."""
    is_other_identity = rule.gallery_ids != rule.query_ids[query_index]
    return create_pair_rule(
        (np.ones_like(rule.query_ids), is_other_identity.astype(np.int64)),
        match_keys=list(zip(rule.query_non_match_keys, rule.gallery_non_match_keys)),
        non_match_keys=list(zip(rule.query_match_keys, rule.gallery_match_keys)),
        ignored_lists=rule.ignored if len(rule.ignored.starts) else None,
        mask=rule.mask if len(rule.mask) else None,
    )


def count_by_exchanged_roles(
    backend: Backend,
    source: DistanceSource,
    exchanged_rule: PairRule,
    query_indices: IndexArray,
    ties: str,
) -> tuple[IndexArray, IndexArray]:
    """Return CSR offsets, and for each match the non-matches between it and the previous one."""
    non_matches = backend.sort_matches(source, exchanged_rule, query_indices).compact()
    lengths = np.zeros(len(query_indices), np.int64)
    lengths[query_indices.searchsorted(non_matches.query_indices)] = (
        non_matches.stops - non_matches.starts
    )
    # A last edge at infinity counts the matches that follow every non-match.
    ends, edge_offsets = lengths.cumsum(), csr.compute_offsets(lengths + 1)
    distances = np.insert(non_matches.distances, ends, np.inf)
    tie_breakers = np.insert(to_host(non_matches.gallery_indices), ends, 0)
    if ties == "worst":  # no match precedes a non-match at its distance
        tie_breakers[:] = -1
    edges = BinEdges(query_indices, edge_offsets[:-1], edge_offsets[1:], distances, tie_breakers)
    next_matches = backend.count_non_matches(source, exchanged_rule, edges).bin_counts.cumsum()
    offsets = np.append(0, next_matches[edges.stops - 1])
    precedes_a_match = next_matches < np.repeat(offsets[1:], lengths + 1)
    return offsets, np.bincount(next_matches[precedes_a_match], minlength=offsets[-1])
