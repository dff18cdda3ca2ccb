from __future__ import annotations

import chainer
import chainer.functions as F

from chainer_reid._core.arrays import Array, ArrayLike
from chainer_reid.functions.detached import compute_detached
from chainer_reid.functions.distance.cosine_distance import cosine_distance
from chainer_reid.functions.fused_node import Arrays
from chainer_reid.functions.loss.label_masks import compute_mean_weights, find_pairs
from chainer_reid.functions.loss.log_sum_exp import compute_logsumexp, compute_softplus
from chainer_reid.functions.type_checks import (
    convert_dtype,
    prepare_batch,
    validate_integer_label,
    validate_number,
)


def circle_loss(
    features: ArrayLike,
    labels: ArrayLike,
    margin: float = 0.4,
    gamma: float = 80.0,
    *,
    ignore_label: int | None = -1,
) -> chainer.Variable:
    """Compute the circle loss over all pairs of a batch.

    With ``p`` a sample's cosine similarities to the other samples of its class, and ``n`` those to
    the samples of other classes::

        a_p  = max(0, 1 + margin - p)
        a_n  = max(0, n + margin)
        loss = mean(log(1 + sum(exp(gamma * a_p * (1 - margin - p)))
                            * sum(exp(gamma * a_n * (n - margin)))))

    No gradient flows through the weights ``a_p`` and ``a_n``. The mean is over the samples that
    have both kinds of pair; without any, the loss is 0. See Sun et al., `Circle Loss: A Unified
    Perspective of Pair Similarity Optimization <https://arxiv.org/abs/2002.10857>`_.

    Args:
        features: An array or Variable, (N, L) or (N, L, 1, 1), of floats.
        labels: (N,) integers.
        margin: The relaxation of the optimal similarities, 1 and 0.
        gamma: The scale of the similarities; positive.
        ignore_label: Samples with this label are excluded. None keeps all.

    Returns:
        A scalar of the dtype of ``features``.

    Raises:
        ValueError: If ``margin`` or ``gamma`` is out of range, or ``ignore_label`` is not
            an integer or None.
        InvalidType: If an input has another shape or dtype.

    >>> import numpy as np
    >>> features, labels = np.float32([[1, 0], [3, 4], [0, 1]]), np.int32([1, 1, 2])
    >>> round(circle_loss(features, labels).item(), 3)
    19.2
    """
    margin, gamma = validate_number("margin", margin), validate_number("gamma", gamma, above=0)
    ignore_label = validate_integer_label(ignore_label)
    distances = cosine_distance(prepare_batch(features, labels))

    def compute_weights(distances: Array, labels: Array) -> Arrays:
        is_positive, is_negative = find_pairs(labels, ignore_label)
        is_anchor = is_positive.any(axis=1) & is_negative.any(axis=1)
        return (
            is_positive,
            is_negative,
            gamma * (distances + margin).clip(0, None),
            gamma * (1 + margin - distances).clip(0, None),
            compute_mean_weights(is_anchor, distances.dtype),
        )

    is_positive, is_negative, positive_weights, negative_weights, anchor_weights = compute_detached(
        compute_weights, distances, labels
    )
    positive = compute_logsumexp(positive_weights * (distances - margin), is_positive, 1)
    negative = compute_logsumexp(negative_weights * (1 - margin - distances), is_negative, 1)
    return convert_dtype(
        F.sum(compute_softplus(positive + negative) * anchor_weights), features.dtype
    )
