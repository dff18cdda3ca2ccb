from __future__ import annotations

import chainer

from chainer_reid._backends.interface import TripletOptions
from chainer_reid._core.arrays import ArrayLike
from chainer_reid.functions.loss.hard_triplet_node import HardTripletLoss
from chainer_reid.functions.type_checks import validate_integer_label, validate_number


def batch_hard_triplet_loss(
    features: ArrayLike, labels: ArrayLike, margin: float = 0.3, *, ignore_label: int | None = -1
) -> chainer.Variable:
    """Compute the batch-hard triplet loss with a hinge.

    With ``p`` a sample's largest Euclidean distance (not squared) within its class, and ``n`` its
    smallest to another class::

        loss = mean(max(0, margin + p - n))

    The mean is over the samples that have both another of their class and one of another class;
    without any, the loss is 0. Tied extremes share the gradient equally.
    See Hermans et al., `In Defense of the Triplet Loss for Person Re-Identification
    <https://arxiv.org/abs/1703.07737>`_.

    Args:
        features: An array or Variable, (N, L) or (N, L, 1, 1), of floats.
        labels: (N,) integers.
        margin: The difference ``n - p`` at which a sample's loss reaches 0; not negative.
        ignore_label: Samples with this label are excluded. None keeps all.

    Returns:
        A scalar of the dtype of ``features``.

    Raises:
        ValueError: If ``margin`` is out of range, or ``ignore_label`` is not an integer or None.
        InvalidType: If an input has another shape or dtype.

    >>> import numpy as np
    >>> features = np.float32([[0], [1], [4], [3], [7], [20]])
    >>> round(batch_hard_triplet_loss(features, np.int32([1, 1, 1, 2, 2, 3]), margin=1).item(), 5)
    2.8
    """
    margin = validate_number("margin", margin, minimum=0)
    options = TripletOptions(margin, 0.0, validate_integer_label(ignore_label))
    return HardTripletLoss(options).apply_to_batch(features, labels)[0]
