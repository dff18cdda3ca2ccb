"""From the bin counts of all queries to a :class:`Result`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from chainer_reid._backends.interface import NO_GROUPS
from chainer_reid._core.arrays import Float64Array, HostArray, IndexArray
from chainer_reid._core.progress import show_progress
from chainer_reid._core.summation import sum_exactly
from chainer_reid._core.validation import NoMatchError
from chainer_reid._distances.sources import convert_to_output_unit
from chainer_reid._evaluation.identity_cmc import IdentityCmc
from chainer_reid._evaluation.inputs import EvaluationInputs
from chainer_reid._evaluation.match_ranks import BinCounts, iterate_bin_counts
from chainer_reid._evaluation.open_set import compute_nearest_distances, find_open_set_points
from chainer_reid._evaluation.options import EvaluationOptions
from chainer_reid._evaluation.rank_statistics import RankStatistics
from chainer_reid._evaluation.result import CMC, MIN_CMC_RANKS, Result
from chainer_reid._evaluation.roc import compute_roc_curve
from chainer_reid._evaluation.scores import SCORE_LABELS, QueryScores, compute_cmc_curve
from chainer_reid._evaluation.single_shot import SingleShotCmc
from chainer_reid._evaluation.subsets import select_source
from chainer_reid._evaluation.thresholds import find_thresholds
from chainer_reid._evaluation.tie_groups import ExpectedRankStatistics
from chainer_reid._evaluation.trials import run_trials
from chainer_reid._retrieval.reranking import describe_reranking
from chainer_reid.protocols.builders import EncodedSplit

_TOP1 = "hit_rate@1"


def compute_rank_statistics(batch: BinCounts) -> RankStatistics:
    if batch.tied_match_counts is None:
        return RankStatistics(batch.compute_ranks())
    return ExpectedRankStatistics(batch)


class ResultBuilder:
    def __init__(self, split: EncodedSplit, options: EvaluationOptions) -> None:
        self._split, self._options = split, options
        query_count, is_expected = len(split.query.original_ids), options.ties == "expected"
        names = [*SCORE_LABELS, *options.score_names]
        if is_expected or options.open_set_rates:
            names.append(_TOP1)
        self._scores = QueryScores(query_count, names)
        self._first_rank_histogram = np.zeros(len(split.gallery) * is_expected)
        self._first_distances = np.empty(query_count if options.open_set_rates else 0)
        no_ranks = np.empty(0, np.float64 if is_expected else np.int64)
        self._match_ranks: list[HostArray] = (
            [no_ranks] * query_count if options.return_ranks else []
        )
        self._identity_cmc: IdentityCmc | None = None
        if options.single_gallery_shot:
            self._identity_cmc = SingleShotCmc(split)
        elif any(protocol.counts_identities for protocol in options.protocols):
            self._identity_cmc = IdentityCmc(split)
        self.groups = self._identity_cmc.groups if self._identity_cmc else NO_GROUPS

    def add_batch(self, batch: BinCounts) -> None:
        statistics = compute_rank_statistics(batch)
        rows = self._split.query.get_original_indices(statistics.query_indices)
        self._scores.add_statistics(rows, statistics)
        if isinstance(statistics, ExpectedRankStatistics):
            statistics.add_first_rank_probabilities(self._first_rank_histogram)
        if self._identity_cmc:
            self._identity_cmc.add_batch(batch)
        if len(self._first_distances):
            self._first_distances[rows] = batch.get_first_distances()
        if self._match_ranks:
            _, offsets, ranks = statistics.match_ranks
            for row, start, stop in zip(rows.tolist(), offsets.tolist(), offsets[1:].tolist()):
                self._match_ranks[row] = ranks[start:stop]

    def add_open_set(
        self,
        result: Result,
        find_nearest_distances: Callable[[IndexArray], Float64Array],
        convert_unit: Callable[[Float64Array], Float64Array],
        unit: str,
    ) -> Result:
        """Return ``result`` with a point for each ``fpir``."""
        query, is_valid = self._split.query, ~np.isnan(result.ap)
        impostors = np.flatnonzero(~is_valid[query.original_indices])
        if not len(impostors):
            raise ValueError(
                "fpir needs impostors, but every query has a match; add queries whose id is "
                "neither in the gallery nor ignore_label"
            )
        points = find_open_set_points(
            self._options.open_set_rates,
            convert_unit(find_nearest_distances(impostors)),
            convert_unit(self._first_distances[is_valid]),
            self._scores.values[_TOP1][is_valid],
            unit,
        )
        return replace(result, open_set=points)

    def build_result(self, unit: str) -> Result:
        split, options, first_ranks = self._split, self._options, self._scores.first_ranks
        is_valid = ~np.isnan(first_ranks)
        valid_count = int(is_valid.sum())
        if not valid_count:
            raise NoMatchError(_explain_ignored_matches(split, options))
        if options.rerank is not None:
            unit += f" ({describe_reranking(options.rerank, options.metric)})"
        descriptions = [split.description, unit, f"ties={options.ties}"]
        if self._identity_cmc:
            curve, top1 = self._identity_cmc.compute_curve(), self._identity_cmc.top1
            descriptions.append(self._identity_cmc.description)
        elif options.ties == "expected":
            curve = np.trim_zeros(self._first_rank_histogram, "b").cumsum()
            curve, top1 = curve / curve[-1], self._scores.values[_TOP1]
        else:
            length = max(int(first_ranks[is_valid].max()), MIN_CMC_RANKS)
            curve = compute_cmc_curve(first_ranks, length)
            top1 = np.where(is_valid, first_ranks == 1, np.nan)
        if len(curve) < MIN_CMC_RANKS:
            curve = np.pad(curve, (0, MIN_CMC_RANKS - len(curve)), "edge")
        means: dict[str, Any] = {
            name: sum_exactly(values[is_valid]) / valid_count
            for name, values in self._scores.values.items()
        }
        return Result(
            **{name: means[name] for name in SCORE_LABELS},
            cmc=curve.view(CMC),
            ap=self._scores.values["mAP"],
            inp=self._scores.values["mINP"],
            first_rank=first_ranks,
            top1=top1,
            query_ids=split.query.original_ids.copy(),
            n_valid=valid_count,
            n_skipped=len(split.query) - valid_count,
            n_ignored=split.excluded_count,
            protocol=", ".join(descriptions),
            thresholds=(),
            scores={name: means[name] for name in options.score_names},
            match_ranks=tuple(self._match_ranks) or None,
        )


def _explain_ignored_matches(split: EncodedSplit, options: EvaluationOptions) -> str:
    if options.protocols or split.query.cams is None:
        return f"no query has a match: the protocol ({split.description}) ignores every one"
    return (
        "no query has a match: the identities are in the gallery, but the same-camera rule "
        "removed every match; leave out the cameras (query_cams, gallery_cams) to turn it off"
    )


def _evaluate_subset(
    inputs: EvaluationInputs, query_indices: IndexArray | None, gallery_indices: IndexArray | None
) -> Result:
    backend, source, split, options = inputs
    if gallery_indices is not None:
        source = select_source(source, query_indices, gallery_indices)
        split = split.select(query_indices, gallery_indices)
    builder = ResultBuilder(split, options)
    query_count = int(np.count_nonzero(split.rule.count_positives()))
    with show_progress("ranking", query_count * source.shape[1]):
        for batch in iterate_bin_counts(
            backend, source, split.rule, options.ties, builder.groups, bool(options.open_set_rates)
        ):
            builder.add_batch(batch)
    result = builder.build_result(source.unit)
    if not options.open_set_rates:
        return result
    find_nearest = partial(compute_nearest_distances, backend, source, split.rule)
    convert_unit = partial(convert_to_output_unit, source)
    return builder.add_open_set(result, find_nearest, convert_unit, source.unit)


def compute_result(inputs: EvaluationInputs) -> Result:
    options = inputs.options
    result = run_trials(inputs.split, options, partial(_evaluate_subset, inputs))
    if options.rates:
        result = replace(result, thresholds=find_thresholds(inputs, options.rates))
    return replace(result, roc=compute_roc_curve(inputs)) if options.roc else result
