"""The mean of the results of several random galleries."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from chainer_reid._core.arrays import Float64Array, IndexArray
from chainer_reid._core.validation import NoMatchError
from chainer_reid._evaluation.options import EvaluationOptions
from chainer_reid._evaluation.result import CMC, Result
from chainer_reid._evaluation.scores import SCORE_LABELS
from chainer_reid.protocols.builders import EncodedSplit
from chainer_reid.protocols.definitions import RandomGallery
from chainer_reid.protocols.pair_rule import combine_keys

#: Scores these queries against these gallery items. None selects all.
SubsetEvaluator = Callable[["IndexArray | None", "IndexArray | None"], Result]


def _average_per_query(trials: Iterable[Float64Array]) -> Float64Array:
    """Average each query over the trials that scored it."""
    values = np.array(list(trials))
    counts = np.count_nonzero(~np.isnan(values), axis=0)
    return np.nansum(values, axis=0) / np.where(counts, counts, np.nan)


def _draw_subsets(
    protocol: RandomGallery, split: EncodedSplit
) -> Iterator[tuple[IndexArray | None, IndexArray]]:
    """Yield the query indices (None for all) and the gallery indices of each trial."""
    rule, own_indices = split.rule, split.own_gallery_indices
    keys = [(rule.query_ids, rule.gallery_ids)]
    if own_indices is None and split.query.cams is not None and split.gallery.cams is not None:
        keys.append((split.query.cams, split.gallery.cams))
    groups = combine_keys(keys)[1]
    sorted_groups = np.sort(groups)
    is_drawn = (
        np.arange(len(groups)) - sorted_groups.searchsorted(sorted_groups) < protocol.shot_count
    )
    if own_indices is not None and is_drawn.all():
        raise NoMatchError(
            f"protocols.RandomGallery draws shot_count={protocol.shot_count} items of each "
            "identity as the gallery, which leaves no query; lower shot_count"
        )
    random = np.random.RandomState(protocol.seed)  # its stream is the same in every NumPy version
    for _ in range(protocol.trial_count):
        order = np.lexsort((random.random_sample(len(groups)), groups))
        gallery_indices, query_indices = np.sort(order[is_drawn]), None
        if own_indices is not None:
            query_indices = np.flatnonzero(~np.isin(own_indices, gallery_indices))
        yield query_indices, gallery_indices


def run_trials(
    split: EncodedSplit, options: EvaluationOptions, evaluate_subset: SubsetEvaluator
) -> Result:
    """Return the result of the whole split, or the mean over the protocol's random galleries."""
    if options.random_gallery is None:
        return evaluate_subset(None, None)
    subsets = _draw_subsets(options.random_gallery, split)
    results = [evaluate_subset(*subset) for subset in subsets]
    summaries = [result.summary(()) for result in results]
    means = {name: math.fsum(x[name] for x in summaries) / len(results) for name in summaries[0]}
    changes: dict[str, Any] = {
        name: _average_per_query(getattr(result, name) for result in results)
        for name in ("ap", "inp", "first_rank", "top1")
    }
    changes.update((name, means[name]) for name in SCORE_LABELS)
    length = max(len(result.cmc) for result in results)
    valid_count = int(np.count_nonzero(~np.isnan(changes["ap"])))
    return replace(
        results[0],
        **changes,
        cmc=np.mean([result.cmc[:length] for result in results], axis=0).view(CMC),
        n_valid=valid_count,
        n_skipped=len(split.query) - valid_count,
        n_ignored=split.excluded_count,
        scores={name: means[name] for name in options.score_names},
    )
