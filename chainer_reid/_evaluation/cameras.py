"""Scores by the camera of the query and the camera of the gallery."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from chainer_reid._core.arrays import Float64Array, HostArray, IndexArray
from chainer_reid._evaluation.aggregation import compute_rank_statistics
from chainer_reid._evaluation.inputs import EvaluationInputs
from chainer_reid._evaluation.match_ranks import iterate_bin_counts
from chainer_reid._evaluation.scores import compute_score
from chainer_reid._evaluation.subsets import select_source
from chainer_reid.protocols.builders import EncodedLabels

#: With more cameras, the labels are probably image or video numbers.
_MAX_CAMERA_COUNT = 256


class CameraScores(NamedTuple):
    """Entry (i, j) scores the queries of one camera against the gallery items of one camera.

    It is NaN where none of those queries has a match among those items.
    """

    query_cams: HostArray  #: the label of each row, ascending
    gallery_cams: HostArray  #: the label of each column
    mAP: Float64Array
    rank1: Float64Array
    query_counts: IndexArray  #: the queries that have a match


def _index_cameras(labels: EncodedLabels) -> tuple[HostArray, IndexArray]:
    assert labels.original_cams is not None
    return np.unique(labels.original_cams[labels.original_indices], return_inverse=True)


def compute_camera_scores(inputs: EvaluationInputs) -> CameraScores | None:
    """Return None if there are no cameras, or too many."""
    backend, source, split, options = inputs
    if split.query.cams is None:
        return None
    (query_cams, rows), (gallery_cams, columns) = map(_index_cameras, (split.query, split.gallery))
    if max(len(query_cams), len(gallery_cams)) > _MAX_CAMERA_COUNT:
        return None
    sums = np.zeros((3, len(query_cams), len(gallery_cams)))
    for column in range(len(gallery_cams)):
        indices = np.flatnonzero(columns == column)
        subset = select_source(source, None, indices), split.rule.select(None, indices)
        for batch in iterate_bin_counts(backend, *subset, options.ties):
            statistics = compute_rank_statistics(batch)
            scores = [compute_score(name, statistics) for name in ("mAP", "hit_rate@1")]
            for total, weights in zip(sums, [*scores, None]):
                total[:, column] += np.bincount(rows[statistics.query_indices], weights, len(total))
    means = sums[:2] / np.where(sums[2], sums[2], np.nan)
    return CameraScores(query_cams, gallery_cams, means[0], means[1], sums[2].astype(np.int64))
