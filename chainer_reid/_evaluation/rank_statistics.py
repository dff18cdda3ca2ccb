"""The statistics of match ranks from which the table of scores is built."""

from __future__ import annotations

import sys
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chainer_reid._core.arrays import Float64Array, HostArray, IndexArray
from chainer_reid._core.jit import jit_kernel
from chainer_reid._evaluation.match_ranks import MatchRanks


@jit_kernel
def _sum_precisions(
    offsets: IndexArray, ranks: IndexArray, cutoffs: IndexArray, sums: Float64Array
) -> None:
    for i, cutoff in enumerate(cutoffs):
        hit_count, precision, previous_precision = 0, 0.0, 0.0
        for rank in ranks[offsets[i] : offsets[i + 1]]:
            if rank > cutoff:
                break
            previous_precision += hit_count / (rank - 1) if rank > 1 else 1.0
            hit_count += 1
            precision += hit_count / rank
        sums[0, i], sums[1, i], sums[2, i] = hit_count, precision, previous_precision


class PrecisionSums(NamedTuple):
    """For each query, sums over its matches within a cut-off."""

    hit_counts: Float64Array
    precisions: Float64Array  #: at each match
    previous_precisions: Float64Array  #: one rank before each match; 1 before rank 1

    def compute_map_hits(self) -> Float64Array:
        return self.precisions / np.maximum(self.hit_counts, 1)


class RankStatistics:
    """The ranks of a batch, and sums over them. A subclass gives their expectations under ties."""

    def __init__(self, match_ranks: MatchRanks) -> None:
        self.match_ranks, self.match_counts = match_ranks, match_ranks.match_counts
        self.query_indices = match_ranks.query_indices

    @property
    def first_ranks(self) -> HostArray:
        return self.match_ranks.first_ranks

    def _fill_sums(self, cutoffs: IndexArray, sums: Float64Array) -> None:
        _sum_precisions(self.match_ranks.offsets, self.match_ranks.ranks, cutoffs, sums)

    def sum_within(self, cutoffs: int | IndexArray) -> PrecisionSums:
        sums = np.empty((3, len(self.match_counts)))
        self._fill_sums(np.full(len(self.match_counts), cutoffs, np.int64), sums)
        return PrecisionSums(*sums)

    @cached_property
    def total(self) -> PrecisionSums:
        return self.sum_within(sys.maxsize)

    @cached_property
    def within_r(self) -> PrecisionSums:
        return self.sum_within(self.match_counts)


def compute_ideal_gains(length: int) -> Float64Array:
    """Return the discounted gain of matches at all ranks up to 0, 1, ... ``length``."""
    return np.append(0, np.cumsum(1 / np.log2(np.arange(length) + 2)))
