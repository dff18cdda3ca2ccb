from __future__ import annotations

import chainer
import numpy as np

from chainer_reid._core.arrays import ArrayLike
from chainer_reid.functions.distance.pdist import pdist
from chainer_reid.functions.evaluation.ranking_node import Measure, RankingNode


class MeanAveragePrecision(RankingNode):
    score_name = "mAP"

    def compute_output(self) -> float:
        matched = self.get_query_scores()[~np.isnan(self.scores.first_ranks)]
        return matched.sum() / len(matched) if len(matched) else np.nan


def mean_average_precision(
    probe_x: ArrayLike,
    probe_y: ArrayLike,
    gallery_x: ArrayLike = None,
    gallery_y: ArrayLike = None,
    good_mask: ArrayLike = None,
    measure: Measure = pdist,
    *,
    ignore_label: int | None = -1,
) -> chainer.Variable:
    """Compute the mean average precision (mAP) of a batch.

    With a probe's n-th match at rank ``r[n]``, both counted from 1::

        average_precision = mean(n / r[n])
        y                 = mean(average_precision)

    Args:
        probe_x: The probes' embeddings, (N, L), as an array or Variable.
        probe_y: The probes' labels, (N,) integers.
        gallery_x: The gallery's embeddings, (M, L). With None, each probe is ranked against the
            other probes. A gallery that contains the probes is recognized as in
            :func:`~chainer_reid.evaluate`.
        gallery_y: The gallery's labels, (M,) integers.
        good_mask: (N, M), 0 where a pair is ignored. None keeps all pairs.
        measure: :func:`pdist`, :func:`cosine_distance`, or any callable that maps the probes and
            the gallery to (N, M) distances.
        ignore_label: Items with this label are excluded. None keeps all.

    Returns:
        A float64 scalar, over the probes that have a match. NaN if none has, or if an embedding is
        not finite.

    Raises:
        ValueError: If ``ignore_label`` is not an integer or None, or only one
            of ``gallery_x`` and ``gallery_y`` is None.
        InvalidType: If an input, or the result of ``measure``, has another shape or dtype.

    >>> h, t = np.float32([[0], [1], [3], [9]]), np.int32([1, 1, 2, 2])
    >>> with chainer.Reporter():
    ...     chainer.report({"mAP": mean_average_precision(h, t)})
    ...     chainer.get_current_reporter().observation
    {'mAP': variable(0.8333...)}
    """
    node = MeanAveragePrecision(measure, ignore_label=ignore_label, ignores_own_rows=True)
    return node.apply_to_sets(probe_x, probe_y, gallery_x, gallery_y, good_mask)
