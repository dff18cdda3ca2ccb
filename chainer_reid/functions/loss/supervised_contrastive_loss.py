from __future__ import annotations

import chainer
import chainer.functions as F

from chainer_reid._core.arrays import Array, ArrayLike
from chainer_reid.functions.detached import compute_detached
from chainer_reid.functions.distance.cosine_distance import cosine_distance
from chainer_reid.functions.fused_node import Arrays
from chainer_reid.functions.loss.label_masks import compute_mean_weights, find_pairs
from chainer_reid.functions.loss.log_sum_exp import compute_logsumexp
from chainer_reid.functions.type_checks import (
    convert_dtype,
    prepare_batch,
    validate_integer_label,
    validate_number,
)


def supervised_contrastive_loss(
    features: ArrayLike,
    labels: ArrayLike,
    temperature: float = 0.1,
    *,
    ignore_label: int | None = -1,
) -> chainer.Variable:
    """Compute the supervised contrastive loss over all pairs of a batch.

    With ``s`` a sample's cosine similarities to all other samples, and ``p`` those to the other
    samples of its class::

        loss = mean(log(sum(exp(s / temperature))) - mean(p / temperature))

    The outer mean is over the samples that have both a positive and a negative pair; without any,
    the loss is 0. See Khosla et al., `Supervised Contrastive Learning
    <https://arxiv.org/abs/2004.11362>`_.

    Args:
        features: An array or Variable, (N, L) or (N, L, 1, 1), of floats.
        labels: (N,) integers.
        temperature: The divisor of the similarities; positive.
        ignore_label: Samples with this label are excluded. None keeps all.

    Returns:
        A scalar of the dtype of ``features``.

    Raises:
        ValueError: If ``temperature`` is out of range, or ``ignore_label`` is not
            an integer or None.
        InvalidType: If an input has another shape or dtype.

    >>> import numpy as np
    >>> features, labels = np.float32([[1, 0], [3, 4], [0, 1]]), np.int32([1, 1, 2])
    >>> round(supervised_contrastive_loss(features, labels).item(), 4)
    1.0647
    """
    temperature = validate_number("temperature", temperature, above=0)
    ignore_label = validate_integer_label(ignore_label)
    # The loss is invariant to a shift of the similarities, so negated distances serve as well.
    logits = cosine_distance(prepare_batch(features, labels)) * (-1 / temperature)
    dtype = logits.dtype

    def compute_weights(labels: Array) -> Arrays:
        is_positive, is_negative = find_pairs(labels, ignore_label)
        positive_counts = is_positive.sum(axis=1)
        weights = compute_mean_weights((positive_counts > 0) & is_negative.any(axis=1), dtype)
        pair_weights = (
            is_positive * (weights / positive_counts.clip(1, None)).astype(dtype)[:, None]
        )
        return is_positive | is_negative, weights, pair_weights

    is_pair, anchor_weights, pair_weights = compute_detached(compute_weights, labels)
    normalizer = F.sum(compute_logsumexp(logits, is_pair, 1) * anchor_weights)
    return convert_dtype(normalizer - F.sum(logits * pair_weights), features.dtype)
