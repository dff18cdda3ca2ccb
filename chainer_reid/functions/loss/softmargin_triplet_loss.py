from __future__ import annotations

import chainer

from chainer_reid._backends.interface import TripletOptions
from chainer_reid._core.arrays import ArrayLike
from chainer_reid.functions.loss.hard_triplet_node import HardTripletLoss
from chainer_reid.functions.type_checks import validate_integer_label


def softmargin_triplet_loss(
    features: ArrayLike, labels: ArrayLike, *, ignore_label: int | None = None
) -> chainer.Variable:
    """Compute the batch-hard triplet loss with a soft margin.

    With ``d = sqrt(pdist(features) + 1e-5)``, ``p`` a sample's largest ``d`` within its class,
    itself included, and ``n`` its smallest to another class::

        loss = mean(log(1 + exp(p - n)))

    Tied extremes share the gradient equally. A batch of one class gives 0.
    See Hermans et al., `In Defense of the Triplet Loss for Person Re-Identification
    <https://arxiv.org/abs/1703.07737>`_.

    Args:
        features: An array or Variable, (N, L) or (N, L, 1, 1), of floats.
        labels: (N,) integers.
        ignore_label: Samples with this label are excluded. By default none is, as in the original.

    Returns:
        A scalar of the dtype of ``features``.

    Raises:
        ValueError: If ``ignore_label`` is not an integer or None.
        InvalidType: If an input has another shape or dtype.

    >>> import numpy as np
    >>> loss = softmargin_triplet_loss(np.float32([[4096], [4097], [4099]]), np.int32([1, 1, 2]))
    >>> round(loss.item(), 4)
    0.1892
    """
    options = TripletOptions(None, 1e-5, validate_integer_label(ignore_label))
    return HardTripletLoss(options).apply_to_batch(features, labels)[0]
