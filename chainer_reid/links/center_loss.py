from __future__ import annotations

from typing import Any

import chainer
import chainer.functions as F

from chainer_reid._core.arrays import ArrayLike
from chainer_reid.functions.detached import compute_detached
from chainer_reid.functions.loss.label_masks import compute_mean_weights
from chainer_reid.functions.type_checks import convert_dtype
from chainer_reid.links.class_vectors import ClassVectors


class CenterLoss(ClassVectors):
    """The center loss, with one learned center for each class.

    The loss is the mean squared distance from a sample to its class's center, without the paper's
    factor of 1/2::

        loss = mean(sum((h[i] - W[t[i]]) ** 2))

    The optimizer updates the centers, like any other parameter. Add the loss to a classification
    loss, with a small weight. See Wen et al., *A Discriminative Feature Learning Approach for Deep
    Face Recognition* (ECCV 2016).

    Args:
        in_size: The number of features.
        class_count: The number of classes.
        initialW: The initializer of ``W``; by default, the standard normal distribution.
        ignore_label: Samples with this label are excluded. None keeps all.

    Attributes:
        W (~chainer.Parameter): The centers, (class_count, in_size).

    Raises:
        ValueError: If an argument is out of range, or ``ignore_label`` is not an integer or None.

    >>> import numpy as np
    >>> loss_link = CenterLoss(2, 2, initialW=np.eye(2))
    >>> loss_link(np.float32([[4, 4], [0, 1]]), np.int32([0, 1])).item()
    12.5
    """

    def __init__(
        self,
        in_size: int,
        class_count: int,
        *,
        initialW: Any = None,
        ignore_label: int | None = -1,
    ) -> None:
        if initialW is None:
            initialW = chainer.initializers.Normal(1.0)
        super().__init__(in_size, class_count, initialW, ignore_label)

    def forward(self, h: ArrayLike, t: ArrayLike) -> chainer.Variable:
        """Compute the loss. It is 0 if every sample is ignored.

        Args:
            h: An array or Variable, (N, in_size) or (N, in_size, 1, 1), of floats.
            t: Class indices in [0, class_count), (N,) integers.

        Returns:
            A scalar of the dtype of ``h``.

        Raises:
            ValueError: If a label is out of range. On a GPU, the output is NaN instead.
            InvalidType: If an input has another shape or dtype.
        """
        features, W, class_indices, indicators = self._prepare_inputs(h, t)
        (weights,) = compute_detached(lambda x: (compute_mean_weights(x, x.dtype),), indicators)
        distances = F.batch_l2_norm_squared(features - F.embed_id(class_indices, W))
        return convert_dtype(F.sum(distances * weights), h.dtype)
