from __future__ import annotations

import chainer
import numpy as np

from chainer_reid._core.arrays import ArrayLike
from chainer_reid._evaluation.scores import compute_cmc_curve
from chainer_reid.functions.distance.pdist import pdist
from chainer_reid.functions.evaluation.ranking_node import Measure, RankingNode


class CumulativeMatchCharacteristic(RankingNode):
    def compute_output(self) -> np.ndarray:
        return compute_cmc_curve(self.scores.first_ranks, self.k)


def cmc(
    probe_x: ArrayLike,
    probe_y: ArrayLike,
    gallery_x: ArrayLike = None,
    gallery_y: ArrayLike = None,
    k: int = 1,
    good_mask: ArrayLike = None,
    measure: Measure = pdist,
    *,
    ignore_label: int | None = -1,
) -> chainer.Variable:
    """Compute the cumulative match characteristic (CMC) of a batch.

    With ``r`` the rank of a probe's nearest match, counted from 1::

        y[i] = mean(r <= i + 1)

    Args:
        probe_x: The probes' embeddings, (N, L), as an array or Variable.
        probe_y: The probes' labels, (N,) integers.
        gallery_x: The gallery's embeddings, (M, L). With None, each probe is ranked against the
            other probes. A gallery that contains the probes is recognized as in
            :func:`~chainer_reid.evaluate`.
        gallery_y: The gallery's labels, (M,) integers.
        k: The length of the curve; at least 1.
        good_mask: (N, M), 0 where a pair is ignored. None keeps all pairs.
        measure: :func:`pdist`, :func:`cosine_distance`, or any callable that maps the probes and
            the gallery to (N, M) distances.
        ignore_label: Items with this label are excluded. None keeps all.

    Returns:
        (k,) float64, over the probes that have a match. NaN if none has, or if an embedding is not
        finite.

    Raises:
        ValueError: If ``k`` is under 1, ``ignore_label`` is not an integer or None, or only one
            of ``gallery_x`` and ``gallery_y`` is None.
        InvalidType: If an input, or the result of ``measure``, has another shape or dtype.

    ``LogReport`` accepts only scalars, so report one rank:

    >>> h, t = np.float32([[0], [1], [3], [9]]), np.int32([1, 1, 2, 2])
    >>> with chainer.Reporter():
    ...     chainer.report({"rank1": cmc(h, t)[0]})
    ...     chainer.get_current_reporter().observation
    {'rank1': variable(0.75)}
    """
    node = CumulativeMatchCharacteristic(measure, k, ignore_label, ignores_own_rows=True)
    return node.apply_to_sets(probe_x, probe_y, gallery_x, gallery_y, good_mask)
