"""The best distance threshold within a false positive rate, exact over all pairs.

That threshold is a match's distance. A sample of non-matches brackets it, and the back end counts
the non-matches before each match distance in the bracket. The counts also prove the bracket, or
give a certain one for another round, so the sample affects only the speed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from chainer_reid._backends.interface import create_shared_edges
from chainer_reid._core import tuning
from chainer_reid._core.arrays import Float64Array, IndexArray, to_host
from chainer_reid._core.partition import divide_up
from chainer_reid._core.progress import show_progress
from chainer_reid._distances.sources import convert_to_output_unit
from chainer_reid._evaluation.inputs import EvaluationInputs
from chainer_reid._evaluation.match_ranks import partition_queries
from chainer_reid._evaluation.result import Threshold
from chainer_reid.protocols.pair_rule import NON_MATCH


def compute_non_match_histogram(inputs: EvaluationInputs, edges: Float64Array) -> IndexArray:
    """Count the non-matches of all queries together, in ``(edges[i - 1], edges[i]]``."""
    backend, source, split, _ = inputs
    with show_progress("counting pairs", math.prod(source.shape)):
        shared_edges = create_shared_edges(source.shape[0], edges)
        return backend.count_non_matches(source, split.rule, shared_edges).bin_counts.ravel()


def compute_match_histogram(inputs: EvaluationInputs, edges: Float64Array) -> IndexArray:
    """Count the matches in the same bins, and in one more for those beyond the last edge."""
    counts = np.zeros(len(edges) + 1, np.int64)
    for distances in iterate_match_distances(inputs):
        counts += np.bincount(edges.searchsorted(distances), minlength=len(counts))
    return counts


def count_required_non_matches(inputs: EvaluationInputs, option: str) -> int:
    count = inputs.split.rule.count_non_matches()
    if not count:
        raise ValueError(
            f"{option} needs non-matches, but every pair that is not ignored has one id"
        )
    return count


def iterate_match_distances(inputs: EvaluationInputs) -> Iterator[Float64Array]:
    """Yield the distances of all matches, one batch of queries at a time."""
    backend, source, split, _ = inputs
    for query_indices in partition_queries(split.rule.count_positives()):
        yield backend.sort_matches(source, split.rule, query_indices).compact().distances


def sample_non_matches(inputs: EvaluationInputs) -> Float64Array:
    """Return the sorted distances of a fixed random sample of the non-matches."""
    backend, source, split, _ = inputs
    query_count, gallery_count = source.shape
    # This size balances the sample's exact distances against those inside the brackets.
    size = min(int((query_count * gallery_count) ** (2 / 3)) // 2, tuning.BATCH_COUNTERS)
    random = np.random.default_rng(0)
    query_indices = random.integers(query_count, size=size)
    gallery_indices = np.sort(random.integers(gallery_count, size=size))
    selected = split.rule.classify_pairs(query_indices, gallery_indices) == NON_MATCH
    pairs = query_indices[selected], gallery_indices[selected]
    return np.sort(to_host(backend.compute_pair_distances(source, *pairs)))


def find_thresholds(inputs: EvaluationInputs, rates: tuple[float, ...]) -> tuple[Threshold, ...]:
    non_match_count, unit = count_required_non_matches(inputs, "fpr"), inputs.source.unit
    brackets = _estimate_brackets(sample_non_matches(inputs), np.array(rates))
    while True:
        values, weights, is_complete = _summarize_matches(inputs, brackets)
        edges = np.union1d(values[values <= brackets.max()], brackets[np.isfinite(brackets)])
        cumulative_fpr = compute_non_match_histogram(inputs, edges).cumsum() / non_match_count
        allowed_counts = cumulative_fpr.searchsorted(rates, "right")
        padded_edges = np.concatenate([[-np.inf], edges, [np.inf]])
        lower_bounds, upper_bounds = padded_edges[allowed_counts], padded_edges[allowed_counts + 1]
        if is_complete and ((brackets[0] <= lower_bounds) & (upper_bounds <= brackets[1])).all():
            break
        brackets = np.array([lower_bounds, upper_bounds])

    def select_threshold(rate: float, limit: float) -> Threshold:
        is_accepted = values <= limit
        if not is_accepted.any():
            return Threshold(rate, 0.0, 0.0, -math.inf, unit)
        value = values[is_accepted].max()
        tpr = weights[is_accepted].sum() / weights.sum()
        fpr = cumulative_fpr[edges.searchsorted(value)]
        threshold = convert_to_output_unit(inputs.source, value)
        return Threshold(rate, float(tpr), float(fpr), float(threshold), unit)

    return tuple(map(select_threshold, rates, lower_bounds))


def _estimate_brackets(sample: Float64Array, rates: Float64Array) -> Float64Array:
    """Return (2, rates): a distance that is probably within each rate, and one probably beyond."""
    expected = rates * len(sample)
    margin = tuning.BRACKET_SIGMAS * (np.sqrt(expected * (1 - rates)) + 1)
    indices = np.array([expected - margin, expected + margin + 1]).clip(0, len(sample) + 1)
    lower, upper = np.concatenate([[-np.inf], sample, [np.inf]])[indices.astype(int)]
    return np.array([np.nextafter(lower, -np.inf), upper])


def _summarize_matches(
    inputs: EvaluationInputs, brackets: Float64Array
) -> tuple[Float64Array, IndexArray, bool]:
    """Return match distances, how many matches each represents, and whether none was subsampled.

    Between brackets only the largest distance matters, and it represents the rest.
    """
    edges = np.union1d(brackets, [np.inf])  # cell c is (edges[c - 1], edges[c]]
    is_bracketed = ((brackets[0, :, None] < edges) & (edges <= brackets[1, :, None])).any(axis=0)
    batch_count = len(partition_queries(inputs.split.rule.count_positives()))
    capacity = max(tuning.BATCH_COUNTERS // batch_count, 16)
    values, weights, is_complete = [], [], True
    for distances in map(np.sort, iterate_match_distances(inputs)):
        cells = edges.searchsorted(distances)
        ends_cell = np.diff(cells, append=len(edges)) > 0
        selected = np.flatnonzero(is_bracketed[cells] & (np.diff(distances, append=np.inf) > 0))
        stride = max(1, divide_up(len(selected), capacity))
        is_complete &= stride == 1
        ends = np.union1d(np.flatnonzero(ends_cell), selected[::stride])
        values.append(distances[ends])
        weights.append(np.diff(ends, prepend=-1))
    return np.concatenate(values), np.concatenate(weights), is_complete
