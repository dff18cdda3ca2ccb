from __future__ import annotations

from typing import Any

import chainer
import chainer.functions as F

from chainer_reid._core.arrays import Array, ArrayLike, get_array_module
from chainer_reid.functions.detached import compute_detached
from chainer_reid.functions.fused_node import Arrays
from chainer_reid.functions.loss.label_masks import compute_mean_weights
from chainer_reid.functions.loss.log_sum_exp import compute_logsumexp, compute_softplus
from chainer_reid.functions.type_checks import convert_dtype, validate_number
from chainer_reid.links.class_vectors import ClassVectors


def _compute_masks(one_hot: Array) -> Arrays:
    is_positive = one_hot == 1
    is_negative = is_positive.any(axis=1, keepdims=True) & ~is_positive
    is_present = get_array_module(one_hot).minimum(one_hot.sum(axis=0), 1)  # keeps a NaN
    return is_positive, is_negative, compute_mean_weights(is_present, one_hot.dtype)


class ProxyAnchor(ClassVectors):
    """The proxy anchor loss, with one learned proxy for each class.

    With ``p`` a proxy's cosine similarities to the samples of its class, and ``n`` those to the
    other samples::

        loss = mean(log(1 + sum(exp(alpha * (margin - p)))))
               + mean(log(1 + sum(exp(alpha * (margin + n)))))

    The first mean is over the classes of the batch, and the second over all classes. See Kim et
    al., `Proxy Anchor Loss for Deep Metric Learning <https://arxiv.org/abs/2003.13911>`_.

    Args:
        in_size: The number of features.
        class_count: The number of classes.
        margin: The margin on the similarities; not negative.
        alpha: The scale of the similarities; positive.
        initialW: The initializer of ``W``; by default, ``HeNormal(fan_option='fan_out')``.
        ignore_label: Samples with this label are excluded. None keeps all.

    Attributes:
        W (~chainer.Parameter): The proxies, (class_count, in_size).
        margin (float): As given.
        alpha (float): As given.

    Raises:
        ValueError: If an argument is out of range, or ``ignore_label`` is not an integer or None.

    >>> import numpy as np
    >>> loss_link = ProxyAnchor(2, 2, initialW=np.eye(2))
    >>> round(loss_link(np.float32([[5, 0]]), np.int32([0])).item(), 3)
    1.62
    """

    def __init__(
        self,
        in_size: int,
        class_count: int,
        margin: float = 0.1,
        alpha: float = 32.0,
        *,
        initialW: Any = None,
        ignore_label: int | None = -1,
    ) -> None:
        if initialW is None:
            initialW = chainer.initializers.HeNormal(fan_option="fan_out")
        super().__init__(in_size, class_count, initialW, ignore_label)
        self.margin = validate_number("margin", margin, minimum=0)
        self.alpha = validate_number("alpha", alpha, above=0)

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
        distances, one_hot = self._compute_distances(h, t)
        is_positive, is_negative, class_weights = compute_detached(_compute_masks, one_hot)
        alpha, margin = self.alpha, self.margin
        scaled = alpha * distances
        positive = compute_softplus(
            compute_logsumexp(scaled, is_positive, 0) + alpha * (margin - 1)
        )
        negative = compute_softplus(
            compute_logsumexp(-scaled, is_negative, 0) + alpha * (margin + 1)
        )
        return convert_dtype(F.sum(positive * class_weights + negative / len(self.W)), h.dtype)
