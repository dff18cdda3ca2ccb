from __future__ import annotations

import chainer
import chainer.functions as F

from chainer_reid._core.arrays import Array, ArrayLike
from chainer_reid.functions.detached import compute_detached
from chainer_reid.functions.distance.cosine_distance import cosine_distance
from chainer_reid.functions.fused_node import Arrays
from chainer_reid.functions.loss.label_masks import compute_mean_weights, find_included, find_pairs
from chainer_reid.functions.loss.log_sum_exp import compute_logsumexp, compute_softplus
from chainer_reid.functions.type_checks import (
    convert_dtype,
    prepare_batch,
    validate_integer_label,
    validate_number,
)


def multi_similarity_loss(
    features: ArrayLike,
    labels: ArrayLike,
    alpha: float = 2.0,
    beta: float = 50.0,
    base: float = 0.5,
    *,
    ignore_label: int | None = -1,
) -> chainer.Variable:
    """Compute the multi-similarity loss over all pairs of a batch, without pair mining.

    With ``p`` a sample's cosine similarities to the other samples of its class, and ``n`` those to
    the samples of other classes::

        loss = mean(log(1 + sum(exp(alpha * (base - p)))) / alpha
                    + log(1 + sum(exp(beta * (n - base)))) / beta)

    The mean is over the samples that are not ignored; without any, the loss is 0. See Wang et al.,
    `Multi-Similarity Loss with General Pair Weighting for Deep Metric Learning
    <https://arxiv.org/abs/1904.06627>`_.

    Args:
        features: An array or Variable, (N, L) or (N, L, 1, 1), of floats.
        labels: (N,) integers.
        alpha: The scale of the positive pairs; positive.
        beta: The scale of the negative pairs; positive.
        base: The similarity that separates positive from negative pairs.
        ignore_label: Samples with this label are excluded. None keeps all.

    Returns:
        A scalar of the dtype of ``features``.

    Raises:
        ValueError: If ``alpha``, ``beta`` or ``base`` is out of range, or ``ignore_label`` is not
            an integer or None.
        InvalidType: If an input has another shape or dtype.

    >>> import numpy as np
    >>> features, labels = np.float32([[1, 0], [3, 4], [0, 1]]), np.int32([1, 1, 2])
    >>> round(multi_similarity_loss(features, labels).item(), 4)
    0.3994
    """
    alpha = validate_number("alpha", alpha, above=0)
    beta = validate_number("beta", beta, above=0)
    base, ignore_label = validate_number("base", base), validate_integer_label(ignore_label)
    distances = cosine_distance(prepare_batch(features, labels))
    dtype = distances.dtype

    def compute_masks(labels: Array) -> Arrays:
        weights = compute_mean_weights(find_included(labels, ignore_label), dtype)
        return *find_pairs(labels, ignore_label), weights

    is_positive, is_negative, weights = compute_detached(compute_masks, labels)
    # Constant terms are added after the reduction, where they cost N operations instead of N * N.
    positive = compute_logsumexp(alpha * distances, is_positive, 1) + alpha * (base - 1)
    negative = compute_logsumexp(-beta * distances, is_negative, 1) + beta * (1 - base)
    losses = compute_softplus(positive) / alpha + compute_softplus(negative) / beta
    return convert_dtype(F.sum(losses * weights), features.dtype)
