"""The ROC curve over all pairs that are not ignored, and its equal error rate.

The true positive rate rises only at a match's distance, so the curve is known from the counts just
below and at those distances. Beyond a few hundred, they are subsampled, except where the curve
crosses ``fpr = 1 - tpr``. A sample of non-matches predicts that crossing, so one pass over all
pairs usually finds it. If not, further passes do.
"""

from __future__ import annotations

import numpy as np

from chainer_reid._core.arrays import Float64Array
from chainer_reid._core.partition import divide_up
from chainer_reid._distances.sources import convert_to_output_unit
from chainer_reid._evaluation.inputs import EvaluationInputs
from chainer_reid._evaluation.match_ranks import bracket_distances
from chainer_reid._evaluation.result import RocCurve
from chainer_reid._evaluation.thresholds import (
    compute_match_histogram,
    compute_non_match_histogram,
    count_required_non_matches,
    iterate_match_distances,
    sample_non_matches,
)

#: The distances at which the whole curve is counted, and at which each pass refines the crossing.
_CURVE_DISTANCE_COUNT = 256
_CROSSING_DISTANCE_COUNT = 4096

#: Further distances, evenly spaced in the logarithm of the false positive rate.
_LOW_RATE_DISTANCE_COUNT = 64

#: Half the width of the predicted crossing's bracket, in standard errors of the sample.
_CROSSING_SIGMAS = 3.0


def _subsample(values: Float64Array, max_count: int) -> Float64Array:
    """The largest value is not added: with an outlier as the last edge, no pair is skipped."""
    values = np.unique(values)
    return values[:: divide_up(len(values), max_count) or 1]


def _sample_matches(
    inputs: EvaluationInputs, lower: float, upper: float, max_count: int
) -> Float64Array:
    """Return match distances strictly between the bounds: all, if there are few enough."""
    samples = [
        _subsample(distances[(lower < distances) & (distances < upper)], max_count)
        for distances in iterate_match_distances(inputs)
    ]
    return _subsample(np.concatenate(samples), max_count)


def _predict_crossing(matches: Float64Array, non_matches: Float64Array) -> tuple[float, float]:
    """From two sorted samples, return distances that probably enclose the equal error rate."""
    sample_size = max(len(non_matches), 1)
    fpr = non_matches.searchsorted(matches, "right") / sample_size
    excess = fpr + np.arange(1, len(matches) + 1) / len(matches) - 1
    margin = _CROSSING_SIGMAS * np.sqrt(fpr * (1 - fpr) / sample_size) + 2 / len(matches)
    lower, upper = matches[excess < -margin], matches[excess > margin]
    return lower.max(initial=-np.inf), upper.min(initial=np.inf)


def _choose_first_distances(inputs: EvaluationInputs) -> Float64Array:
    non_matches = sample_non_matches(inputs)
    matches = _sample_matches(inputs, -np.inf, np.inf, _CROSSING_DISTANCE_COUNT)
    crossing_bracket = _predict_crossing(matches, non_matches)
    curve = _subsample(matches, _CURVE_DISTANCE_COUNT)
    positions = np.geomspace(1, max(len(non_matches), 1), _LOW_RATE_DISTANCE_COUNT).astype(int) - 1
    low_rates = non_matches[positions[positions < non_matches.searchsorted(curve[-1])]]
    crossing = _sample_matches(inputs, *crossing_bracket, _CROSSING_DISTANCE_COUNT)
    return np.unique(np.concatenate([curve, low_rates, crossing]))


def compute_roc_curve(inputs: EvaluationInputs) -> RocCurve:
    non_match_count = count_required_non_matches(inputs, "roc")
    pending = _choose_first_distances(inputs)
    # The rows are the distance, the threshold in the output unit, the FPR and the TPR.
    points = np.array([[-np.inf, np.inf], [-np.inf, np.inf], [0, 1], [0, 1]])
    while len(pending):
        edges = bracket_distances(pending)
        match_counts = compute_match_histogram(inputs, edges).cumsum()
        new_points = [
            edges,
            bracket_distances(convert_to_output_unit(inputs.source, pending)),
            compute_non_match_histogram(inputs, edges).cumsum() / non_match_count,
            match_counts[:-1] / match_counts[-1],
        ]
        points = np.hstack([points, new_points])
        points = points[:, np.unique(points[0], return_index=True)[1]]
        crossing = int(np.argmax(points[2] + points[3] >= 1))
        before, after = points[:, crossing - 1], points[:, crossing]
        if before[3] == after[3] or np.nextafter(before[0], np.inf) == after[0]:
            break
        upper = np.nextafter(after[0], np.inf)
        pending = _sample_matches(inputs, before[0], upper, _CROSSING_DISTANCE_COUNT)
    fraction = (1 - before[2:].sum()) / (after[2:].sum() - before[2:].sum())
    eer = float(before[2] + fraction * (after[2] - before[2]))
    return RocCurve(points[2], points[3], points[1], eer, inputs.source.unit)
