from __future__ import annotations

import chainer
import chainer.links as L
import numpy as np

from chainer_reid._core.arrays import ArrayLike
from chainer_reid._core.validation import validate_positive_integer
from chainer_reid.functions.static_graph import record_batch_statistics
from chainer_reid.functions.type_checks import (
    check_types,
    convert_dtype,
    expect_matrix,
    squeeze_pooled,
)


class BNNeck(chainer.Chain):
    """A classification head: batch normalization without a shift, then a linear layer without bias.

    Train with a triplet loss on the input and a cross-entropy on the logits, and compare the
    output of :meth:`embed` by cosine distance. See Luo et al., `Bag of Tricks and A Strong Baseline
    for Deep Person Re-identification <https://arxiv.org/abs/1903.07071>`_.

    Args:
        in_size: The number of features.
        class_count: The number of classes.

    Attributes:
        bn (~chainer.links.BatchNormalization): Has no ``beta``, and ``eps`` is 1e-5. It is at
            least float32.
        classifier (~chainer.links.Linear): Has no ``b``. ``W``, (class_count, in_size), is drawn
            from a normal distribution with standard deviation 0.001.

    Raises:
        ValueError: If ``in_size`` or ``class_count`` is not a positive integer.

    >>> neck, h = BNNeck(2, 5), np.float32([[1, 10], [3, 30]])
    >>> neck(h).shape
    (2, 5)
    >>> neck.embed(h).array.round(3).tolist()
    [[-1.0, -1.0], [1.0, 1.0]]
    """

    def __init__(self, in_size: int, class_count: int) -> None:
        super().__init__()
        in_size = validate_positive_integer("in_size", in_size)
        class_count = validate_positive_integer("class_count", class_count)
        dtype = np.promote_types(chainer.get_dtype(), np.float32)
        with self.init_scope():
            self.bn = L.BatchNormalization(in_size, eps=1e-5, dtype=dtype, use_beta=False)
            self.classifier = L.Linear(
                in_size, class_count, nobias=True, initialW=chainer.initializers.Normal(0.001)
            )

    def _normalize(self, h: ArrayLike) -> chainer.Variable:
        h = squeeze_pooled(h)
        check_types(expect_matrix, h=h)
        normalized = self.bn(convert_dtype(h, self.bn.gamma.dtype))
        record_batch_statistics(normalized)
        return normalized

    def embed(self, h: ArrayLike) -> chainer.Variable:
        """Normalize the features. In training mode this updates the running statistics.

        Args:
            h: An array or Variable, (N, in_size) or (N, in_size, 1, 1), of floats.

        Returns:
            (N, in_size), of the dtype of ``h``.

        Raises:
            InvalidType: If ``h`` has another shape or dtype.
        """
        return convert_dtype(self._normalize(h), h.dtype)

    def forward(self, h: ArrayLike) -> chainer.Variable:
        """Compute the logits. In training mode this updates the running statistics.

        Args:
            h: An array or Variable, (N, in_size) or (N, in_size, 1, 1), of floats.

        Returns:
            (N, class_count), of the dtype of ``h``.

        Raises:
            InvalidType: If ``h`` has another shape or dtype.
        """
        logits = self.classifier(convert_dtype(self._normalize(h), self.classifier.W.dtype))
        return convert_dtype(logits, h.dtype)
