from __future__ import annotations

import chainer
import numpy as np

from chainer_reid._core.arrays import ArrayLike
from chainer_reid.functions.distance.pdist import pdist
from chainer_reid.functions.evaluation.ranking_node import Measure, RankingNode


class RecognitionRateAtK(RankingNode):
    score_name = "recognition_rate@k"

    def compute_output(self) -> np.ndarray:
        return self.get_query_scores().astype(np.float32)


def recognition_rate_at_k(
    probe_x: ArrayLike,
    probe_y: ArrayLike,
    gallery_x: ArrayLike,
    gallery_y: ArrayLike,
    k: int,
    measure: Measure = pdist,
    *,
    ignore_label: int | None = None,
) -> chainer.Variable:
    """Compute each probe's recognition rate at rank ``k``.

    For a probe with ``R`` matches, ``h`` of them among its ``k`` nearest gallery items::

        y = h / min(k, R)

    With several matches per probe this is not the standard CMC, which is :func:`cmc`. On equal
    distances the lower gallery index comes first.

    Args:
        probe_x: The probes' embeddings, (N, L), as an array or Variable.
        probe_y: The probes' labels, (N,) integers.
        gallery_x: The gallery's embeddings, (M, L).
        gallery_y: The gallery's labels, (M,) integers.
        k: The largest rank that counts; at least 1. It may exceed the gallery's size.
        measure: :func:`pdist`, :func:`cosine_distance`, or any callable that maps the probes and
            the gallery to (N, M) distances.
        ignore_label: Items with this label are excluded. By default none is, as in the original.

    Returns:
        The rates, (N,) float32. They are NaN for a probe without a match, and everywhere if an
        embedding is not finite.

    Raises:
        ValueError: If ``k`` is under 1, ``ignore_label`` is not an integer or None, or only one
            of ``gallery_x`` and ``gallery_y`` is None.
        InvalidType: If an input, or the result of ``measure``, has another shape or dtype.

    ``LogReport`` accepts only scalars, so report the mean:

    >>> gallery, labels = np.float32([[1], [2], [3]]), np.int32([1, 2, 1])
    >>> rates = recognition_rate_at_k(np.float32([[0]]), np.int32([1]), gallery, labels, k=2)
    >>> with chainer.Reporter():
    ...     chainer.report({"rate@2": rates.xp.nanmean(rates.array)})
    ...     float(chainer.get_current_reporter().observation["rate@2"])
    0.5
    """
    return RecognitionRateAtK(measure, k, ignore_label).apply_to_sets(
        probe_x, probe_y, gallery_x, gallery_y
    )
