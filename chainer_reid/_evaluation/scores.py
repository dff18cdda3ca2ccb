"""The table of scores. Each maps match ranks to one value for each query.

The docstring of ``Result`` has the formulas. A name that ends in ``@k`` takes a cut-off.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from chainer_reid._core import csr
from chainer_reid._core.arrays import Float64Array, HostArray, IndexArray
from chainer_reid._evaluation.match_ranks import MatchRanks
from chainer_reid._evaluation.rank_statistics import RankStatistics, compute_ideal_gains
from chainer_reid._evaluation.tie_groups import ExpectedRankStatistics


class Score(NamedTuple):
    """Each function takes a batch and the cut-off k, and returns a value in [0, 1] per query."""

    compute: Callable[[RankStatistics, int], HostArray]
    #: The mean of ``compute`` over all orders of tied items. None rejects ``ties='expected'``.
    compute_expected: Callable[[ExpectedRankStatistics, int], HostArray] | None = None
    label: str | None = None  #: in tables; a score that has one is an attribute of every result


def _define_linear_score(
    compute: Callable[[RankStatistics, int], HostArray], label: str | None = None
) -> Score:
    """A score that is linear in the ``PrecisionSums`` is computed from their expectations too."""
    return Score(compute, compute, label)


def _compute_mean_precision(batch: RankStatistics, k: int) -> Float64Array:
    cutoffs = np.minimum(batch.match_ranks.last_ranks, k)
    return batch.sum_within(cutoffs).hit_counts / cutoffs


def _sum_gains(batch: RankStatistics, k: int) -> HostArray:
    _, offsets, ranks = batch.match_ranks
    return np.bincount(csr.compute_list_indices(offsets), (ranks <= k) / np.log2(1 + ranks))


def _sum_ideal_gains(batch: RankStatistics, k: int) -> Float64Array:
    hit_counts = np.minimum(batch.match_counts, k)
    return compute_ideal_gains(hit_counts.max(initial=0))[hit_counts]


SCORES = {
    "mAP": _define_linear_score(
        lambda batch, _: batch.total.precisions / batch.match_counts, label="mAP"
    ),
    "mAP_trapezoid": _define_linear_score(
        lambda batch, _: (
            (batch.total.precisions + batch.total.previous_precisions) / (2 * batch.match_counts)
        ),
        label="mAP (trapezoid)",
    ),
    "mINP": Score(
        lambda batch, _: batch.match_counts / batch.match_ranks.last_ranks,
        lambda batch, _: batch.compute_inverse_negative_penalty(),
        label="mINP",
    ),
    "map_at_r": _define_linear_score(
        lambda batch, _: batch.within_r.precisions / batch.match_counts, label="MAP@R"
    ),
    "r_precision": _define_linear_score(
        lambda batch, _: batch.within_r.hit_counts / batch.match_counts, label="R-precision"
    ),
    "map@k": _define_linear_score(
        lambda batch, k: batch.sum_within(k).precisions / np.minimum(batch.match_counts, k)
    ),
    "map_cut@k": _define_linear_score(
        lambda batch, k: batch.sum_within(k).precisions / batch.match_counts
    ),
    "map_hits@k": Score(
        lambda batch, k: batch.sum_within(k).compute_map_hits(),
        ExpectedRankStatistics.compute_map_hits,
    ),
    "precision@k": _define_linear_score(lambda batch, k: batch.sum_within(k).hit_counts / k),
    "mp@k": Score(_compute_mean_precision, ExpectedRankStatistics.compute_mean_precision),
    "hit_rate@k": Score(
        lambda batch, k: batch.first_ranks <= k, ExpectedRankStatistics.compute_hit_rate
    ),
    "recall_fraction@k": _define_linear_score(
        lambda batch, k: batch.sum_within(k).hit_counts / batch.match_counts
    ),
    "recognition_rate@k": _define_linear_score(
        lambda batch, k: batch.sum_within(k).hit_counts / np.minimum(batch.match_counts, k)
    ),
    "ndcg@k": Score(
        lambda batch, k: _sum_gains(batch, k) / _sum_ideal_gains(batch, k),
        lambda batch, k: batch.sum_gains(k) / _sum_ideal_gains(batch, k),
    ),
    "mrr": Score(
        lambda batch, _: 1 / batch.first_ranks, lambda batch, _: batch.compute_reciprocal_rank()
    ),
}

#: The scores of every result, and their labels.
SCORE_LABELS = {name: score.label for name, score in SCORES.items() if score.label}


def parse_score(name: str) -> tuple[Score, int]:
    """Return the table's entry for a name such as ``'map@100'``, and its cut-off."""
    if isinstance(name, str) and name in SCORE_LABELS:  # every evaluation looks these up
        return SCORES[name], 0
    match = re.fullmatch(r"(\w+)(?:@([1-9][0-9]*))?", name) if isinstance(name, str) else None
    if match and match[1] == "recall" and match[2]:
        raise ValueError(
            f"the score {name!r} has two meanings; use 'hit_rate@{match[2]}' for the fraction of "
            f"queries with a match in the top {match[2]} (CUB, SOP, In-Shop), or "
            f"'recall_fraction@{match[2]}' for the fraction of each query's matches there"
        )
    key = match and match[1] + ("@k" if match[2] else "")
    if not match or key not in SCORES:
        raise ValueError(
            f"each of scores must be one of {', '.join(SCORES)}, with k at least 1, not {name!r}"
        )
    return SCORES[key], min(int(match[2] or 0), sys.maxsize)


def compute_score(name: str, batch: RankStatistics) -> HostArray:
    """Return the score ``name`` of each query in ``batch``."""
    score, k = parse_score(name)
    if not isinstance(batch, ExpectedRankStatistics):
        return score.compute(batch, k)
    assert score.compute_expected is not None  # EvaluationOptions has checked it
    return score.compute_expected(batch, k)


class QueryScores:
    """One value for each query and score, filled in batch by batch. NaN means no match."""

    def __init__(self, query_count: int, names: Iterable[str]) -> None:
        self.first_ranks = np.full(query_count, np.nan)
        self.values = {name: self.first_ranks.copy() for name in names}

    def add_batch(self, rows: IndexArray, match_ranks: MatchRanks) -> None:
        self.add_statistics(rows, RankStatistics(match_ranks))

    def add_statistics(self, rows: IndexArray, batch: RankStatistics) -> None:
        self.first_ranks[rows] = batch.first_ranks
        for name, values in self.values.items():
            values[rows] = compute_score(name, batch)


def compute_cmc_curve(first_ranks: Float64Array, length: int) -> Float64Array:
    """Return the fraction of first matches within rank 1, 2, ... ``length``. NaN is skipped."""
    ranks = first_ranks[~np.isnan(first_ranks)].astype(np.int64)
    if not len(ranks):
        return np.full(length, np.nan)
    return np.bincount(ranks[ranks <= length] - 1, minlength=length).cumsum() / len(ranks)
