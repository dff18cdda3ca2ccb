"""Exact expected scores, where every order of equally distant items has the same probability.

A tie group is one query's items at the distance of a match. Most scores are sums over the groups'
positions (McSherry and Najork, ECIR 2008). The others need the distribution of the first or the
last match in a group, or of the number of matches before a cut-off.
"""

from __future__ import annotations

import math
import sys
from functools import cached_property

import numpy as np

from chainer_reid._core import csr
from chainer_reid._core.arrays import Float64Array, HostArray, IndexArray
from chainer_reid._core.jit import jit_kernel, jit_subroutine
from chainer_reid._evaluation.match_ranks import BinCounts, MatchRanks
from chainer_reid._evaluation.rank_statistics import RankStatistics, compute_ideal_gains

#: A remaining probability below this cannot change a float64 score.
_NEGLIGIBLE = 1e-19

#: From this rank on, the asymptotic series of the harmonic numbers has float64 precision.
_MIN_SERIES_RANK = 64


@jit_subroutine
def _compute_series_tail(rank: int) -> float:
    square = 1 / (float(rank) * rank)
    return 0.5 / rank - square * (1 / 12 - square * (1 / 120 - square / 252))


@jit_subroutine
def _sum_reciprocals(start: int, stop: int) -> float:
    """Return the sum of ``1 / rank`` for ``start < rank <= stop``."""
    total = 0.0
    while start < stop and (start < _MIN_SERIES_RANK or stop - start < 4):
        start += 1
        total += 1 / start
    if start < stop:
        tails = _compute_series_tail(stop) - _compute_series_tail(start)
        total += math.log1p((stop - start) / start) + tails
    return total


@jit_subroutine
def _sum_ratios(numerator: float, slope: float, start: int, length: int) -> float:
    """Return the sum of ``(numerator + slope * i) / (start + 1 + i)`` for i below ``length``."""
    reciprocals = _sum_reciprocals(start, start + length)
    return numerator * reciprocals + slope * (length - (start + 1) * reciprocals)


@jit_kernel
def _sum_expected_precisions(
    offsets: IndexArray, groups: IndexArray, cutoffs: IndexArray, sums: Float64Array
) -> None:
    for i, cutoff in enumerate(cutoffs):
        hit_count, precision, previous_precision = 0.0, 0.0, 0.0
        for group in range(offsets[i], offsets[i + 1]):
            start, size, match_count = groups[0, group], groups[1, group], groups[2, group]
            length = min(size, cutoff - start)
            if length <= 0:
                break
            # Given a match at one position, another position holds one with probability `slope`.
            density, slope = match_count / size, (match_count - 1) / max(size - 1, 1)
            precision += density * _sum_ratios(hit_count + 1, slope, start, length)
            previous_precision += density * (
                (hit_count / start if start else 1.0)
                + _sum_ratios(hit_count + slope, slope, start, length - 1)
            )
            hit_count += match_count * length / size
        sums[0, i], sums[1, i], sums[2, i] = hit_count, precision, previous_precision


@jit_kernel
def _sum_end_distributions(
    groups: IndexArray, is_last: bool, cutoff: int, sums: Float64Array, histogram: Float64Array
) -> None:
    """Sum over the ranks up to ``cutoff`` that each group's first, or last, match can have.

    ``sums`` receives the probability and the probability divided by the rank. Unless it is empty,
    ``histogram[rank - 1]`` is incremented by the probability.
    """
    for i in range(groups.shape[1]):
        start, size, match_count = groups[0, i], groups[1, i], groups[2, i]
        remaining = 1.0
        for step in range(size - match_count + 1):
            rank = start + size - step if is_last else start + 1 + step
            probability = remaining * (match_count / (size - step))
            remaining -= probability
            if rank <= cutoff:
                sums[0, i] += probability
                sums[1, i] += probability / rank
                if len(histogram):
                    histogram[rank - 1] += probability
            if remaining < _NEGLIGIBLE or (rank >= cutoff and not is_last):
                break


@jit_kernel
def _compute_split_group_map(
    groups: IndexArray, cutoff: int, hit_counts: Float64Array, precisions: Float64Array
) -> None:
    """Replace ``precisions``, the sums before groups that contain the cut-off, by map_hits."""
    for i in range(groups.shape[1]):
        start, size, match_count = groups[0, i], groups[1, i], groups[2, i]
        length, non_match_count = cutoff - start, size - match_count
        total, total_weight, log_weight = 0.0, 0.0, 0.0
        # The number of matches before the cut-off is hypergeometric.
        for count in range(max(0, length - non_match_count), min(length, match_count) + 1):
            slope = (count - 1) / max(length - 1, 1)
            added = count / length * _sum_ratios(hit_counts[i] + 1, slope, start, length)
            if log_weight > 0:  # rescale, so that the largest weight is 1
                scale, log_weight = math.exp(-log_weight), 0.0
                total, total_weight = total * scale, total_weight * scale
            weight = math.exp(log_weight)
            total += weight * (precisions[i] + added) / max(hit_counts[i] + count, 1)
            total_weight += weight
            numerator = max((match_count - count) * (length - count), 1)
            log_weight += math.log(
                numerator / ((count + 1) * (non_match_count - length + count + 1))
            )
        precisions[i] = total / total_weight


class ExpectedRankStatistics(RankStatistics):
    """The expectation of each statistic, from counts that were made with ``ties='expected'``."""

    def __init__(self, batch: BinCounts) -> None:
        assert batch.tied_match_counts is not None
        self._offsets = np.append(batch.starts, batch.stops[-1:]) // 2
        self._rows = csr.compute_list_indices(self._offsets)
        sizes = batch.counts[1::2, 0] + batch.tied_match_counts
        totals = csr.compute_offsets(batch.counts[::2, 0] + sizes)
        starts = totals[1:] - sizes - totals[self._offsets[:-1]][self._rows]
        #: For each group: the number of items before it, of its items, and of its matches.
        self._groups = np.array([starts, sizes, batch.tied_match_counts])
        self.query_indices = batch.query_indices
        self.match_counts = np.add.reduceat(batch.tied_match_counts, self._offsets[:-1])

    @cached_property
    def match_ranks(self) -> MatchRanks:  # type: ignore[override]
        starts, sizes, match_counts = self._groups.repeat(self._groups[2], axis=1)
        positions = csr.concatenate_ranges(np.ones_like(self._rows), self._groups[2])
        ranks = starts + positions * (sizes + 1) / (match_counts + 1)
        return MatchRanks(self.query_indices, csr.compute_offsets(self.match_counts), ranks)

    @property
    def first_ranks(self) -> HostArray:
        starts, sizes, match_counts = self._groups[:, self._offsets[:-1]]
        return starts + (sizes + 1) / (match_counts + 1)

    def _sum_end(
        self, is_last: bool, cutoff: int = sys.maxsize, histogram: Float64Array | None = None
    ) -> Float64Array:
        groups = self._groups.take(self._offsets[1:] - 1 if is_last else self._offsets[:-1], 1)
        sums = np.zeros((2, groups.shape[1]))
        histogram = np.empty(0) if histogram is None else histogram
        _sum_end_distributions(groups, is_last, cutoff, sums, histogram)
        return sums

    def add_first_rank_probabilities(self, histogram: Float64Array) -> None:
        self._sum_end(False, histogram=histogram)

    def _fill_sums(self, cutoffs: IndexArray, sums: Float64Array) -> None:
        _sum_expected_precisions(self._offsets, self._groups, cutoffs, sums)

    def compute_hit_rate(self, k: int) -> Float64Array:
        return np.minimum(self._sum_end(False, k)[0], 1)

    def compute_reciprocal_rank(self) -> Float64Array:
        return self._sum_end(False)[1]

    def compute_inverse_negative_penalty(self) -> Float64Array:
        return self.match_counts * self._sum_end(True)[1]

    def compute_mean_precision(self, k: int) -> Float64Array:
        probabilities, reciprocals = self.match_counts * self._sum_end(True, k)
        return reciprocals + (self.sum_within(k).hit_counts - probabilities) / k

    def compute_map_hits(self, k: int) -> Float64Array:
        starts, sizes, _ = self._groups
        is_split = (starts < k) & (k < starts + sizes)
        rows, cutoffs = self._rows[is_split], np.full(len(self.match_counts), k)
        cutoffs[rows] = starts[is_split]
        sums = self.sum_within(cutoffs)
        scores, split_scores = sums.compute_map_hits(), sums.precisions[rows]
        groups = self._groups.compress(is_split, axis=1)
        _compute_split_group_map(groups, k, sums.hit_counts[rows], split_scores)
        scores[rows] = split_scores
        return scores

    def sum_gains(self, k: int) -> Float64Array:
        starts, sizes, match_counts = self._groups
        bounds = np.minimum([starts, starts + sizes], k)
        gains = compute_ideal_gains(int(bounds.max()))[bounds]
        return np.bincount(self._rows, (gains[1] - gains[0]) * match_counts / sizes)
