"""What a report shows beyond the scores: distributions, scores by camera, the worst rankings."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from chainer_reid._core.arrays import Float64Array, IndexArray, to_host
from chainer_reid._core.progress import show_progress
from chainer_reid._core.validation import validate_positive_integer
from chainer_reid._distances.sources import convert_to_output_unit
from chainer_reid._evaluation.aggregation import compute_result
from chainer_reid._evaluation.cameras import CameraScores, compute_camera_scores
from chainer_reid._evaluation.inputs import EvaluationInputs
from chainer_reid._evaluation.result import Result, RocCurve, Threshold
from chainer_reid._evaluation.roc import compute_roc_curve
from chainer_reid._evaluation.thresholds import (
    compute_match_histogram,
    compute_non_match_histogram,
    find_thresholds,
    iterate_match_distances,
    sample_non_matches,
)
from chainer_reid.protocols.pair_rule import IGNORED, MATCH

#: The rate whose threshold a histogram shows if none was requested.
DEFAULT_FPR = 0.01

_BIN_COUNT = 60
_WORST_QUERY_COUNT = 8
_SHOWN_RANK_COUNT = 10

#: A histogram ends this many interquartile ranges beyond its samples' quartiles, at most.
_MAX_WHISKER = 10


class Histograms(NamedTuple):
    """The distances of all pairs that are not ignored. The end bins include everything beyond them.

    Attributes:
        edges: (B + 1,) ascending. Bin i is ``edges[i] < distance <= edges[i + 1]``.
        matches: (B,) the number of matches in each bin.
        non_matches: (B,) the number of non-matches in each bin.
        unit: The kind of distance that ``edges`` are.
        thresholds: Those that were requested, or else the one for ``DEFAULT_FPR``.
    """

    edges: Float64Array
    matches: IndexArray
    non_matches: IndexArray
    unit: str
    thresholds: tuple[Threshold, ...]


class Ranking(NamedTuple):
    """One query's nearest gallery items that are not ignored, as rows of the user's arrays.

    Attributes:
        query: The query's row.
        items: The gallery rows, nearest first.
        is_match: For each of ``items``, whether it is a match.
        nearest_match: The gallery row of the nearest match, even if it is not in ``items``.
        nearest_match_rank: That match's rank, from 1.
    """

    query: int
    items: list[int]
    is_match: list[bool]
    nearest_match: int
    nearest_match_rank: int


class Analysis(NamedTuple):
    """The data of a report.

    Attributes:
        result: The scores.
        histograms: The distributions of the distances.
        worst: The rankings of the queries with the lowest average precision.
        roc: The ROC curve, or None if there is no non-match.
        cameras: The scores of each camera pair, or None if there are no cameras, or too many.
    """

    result: Result
    histograms: Histograms
    worst: list[Ranking]
    roc: RocCurve | None = None
    cameras: CameraScores | None = None


def analyse(inputs: EvaluationInputs) -> Analysis:
    result, query = compute_result(inputs), inputs.split.query
    ap = result.ap[query.original_indices]
    worst = ap.argsort(kind="stable")[: min(_WORST_QUERY_COUNT, result.n_valid)]
    rankings = [_rank_gallery(inputs, query_index) for query_index in worst]
    histograms, roc = _compute_histograms(inputs, result), result.roc
    if roc is None and histograms.non_matches.any():
        roc = compute_roc_curve(inputs)
    return Analysis(result, histograms, rankings, roc, compute_camera_scores(inputs))


def search_split(inputs: EvaluationInputs, k: int) -> tuple[Float64Array, IndexArray]:
    """Find each query's ``k`` nearest items among the pairs that the split does not ignore.

    Build ``inputs`` with ``needs_match=False``. Ties go to the lower index.

    Returns:
        The distances and the gallery rows, on the host, each (N, min(k, included items)), for the
        rows of the user's arrays. A row with fewer pairs ends with infinity and -1, and a query
        with ``ignore_label`` has only those.
    """
    backend, source, split, _ = inputs
    k = min(validate_positive_integer("k", k), source.shape[1])
    with show_progress("searching", math.prod(source.shape)):
        nearest, indices = map(to_host, backend.select_top_k(source, split.rule, k))
    shape = len(split.query.original_ids), k
    distances, gallery_rows = np.full(shape, np.inf), np.full(shape, -1, np.int64)
    rows = split.query.original_indices
    distances[rows] = convert_to_output_unit(source, nearest)
    gallery_rows[rows] = np.where(indices < 0, -1, split.gallery.get_original_indices(indices))
    return distances, gallery_rows


def _choose_edges(samples: list[Float64Array]) -> Float64Array:
    """Return equal bins that cover the samples, but not their extreme outliers."""
    samples = [sample for sample in samples if len(sample)] or [np.zeros(1)]
    quartiles = np.array([np.quantile(sample, [0.25, 0.75]) for sample in samples])
    whisker = _MAX_WHISKER * np.ptp(quartiles) or math.inf
    values = np.concatenate(samples)
    values = values[(quartiles.min() - whisker <= values) & (values <= quartiles.max() + whisker)]
    lower, upper = values.min(), values.max()
    return np.linspace(lower, upper if lower < upper else lower + (abs(lower) or 1), _BIN_COUNT + 1)


def _compute_histograms(inputs: EvaluationInputs, result: Result) -> Histograms:
    edges = _choose_edges([sample_non_matches(inputs), next(iterate_match_distances(inputs))])
    matches = compute_match_histogram(inputs, edges[1:-1])
    non_matches = compute_non_match_histogram(inputs, np.append(edges[1:-1], np.inf))
    thresholds = result.thresholds
    if not thresholds and non_matches.any():
        thresholds = find_thresholds(inputs, (DEFAULT_FPR,))
    edges = convert_to_output_unit(inputs.source, edges)
    return Histograms(edges, matches, non_matches, inputs.source.unit, thresholds)


def _rank_gallery(inputs: EvaluationInputs, query_index: int) -> Ranking:
    backend, source, split, options = inputs
    indices = np.arange(source.shape[1], dtype=np.int64)
    classes = split.rule.classify_pairs(np.full_like(indices, query_index), indices)
    indices, is_match = indices[classes != IGNORED], classes[classes != IGNORED] == MATCH
    distances = backend.compute_pair_distances(source, np.full_like(indices, query_index), indices)
    order = np.lexsort((is_match & (options.ties != "index"), to_host(distances)))
    rows, is_match = split.gallery.get_original_indices(indices[order]), is_match[order]
    match_position = int(is_match.argmax())
    return Ranking(
        int(split.query.get_original_indices(np.array(query_index))),
        rows[:_SHOWN_RANK_COUNT].tolist(),
        is_match[:_SHOWN_RANK_COUNT].tolist(),
        int(rows[match_position]),
        match_position + 1,
    )
