from __future__ import annotations

from typing import Any

import chainer

from chainer_reid._core.arrays import ArrayLike
from chainer_reid.functions.type_checks import convert_dtype, validate_number
from chainer_reid.links.class_vectors import ClassVectors


class CosFace(ClassVectors):
    """A classification head with an additive margin on the cosine of the target class.

    The logits, for a softmax cross-entropy, are::

        y[i, c] = scale * (cos(h[i], W[c]) - margin * (c == t[i]))

    See Wang et al., `CosFace: Large Margin Cosine Loss for Deep Face Recognition
    <https://arxiv.org/abs/1801.09414>`_.

    Args:
        in_size: The number of features.
        class_count: The number of classes.
        margin: The amount subtracted from the target's cosine; not negative.
        scale: The factor of the cosines; positive.
        initialW: The initializer of ``W``; by default, that of ``L.Linear``.
        ignore_label: Samples with this label get no margin. None applies it to all.

    Attributes:
        W (~chainer.Parameter): The class weights, (class_count, in_size).
        margin (float): As given.
        scale (float): As given.

    Raises:
        ValueError: If an argument is out of range, or ``ignore_label`` is not an integer or None.

    >>> import numpy as np
    >>> head = CosFace(2, 2, margin=0.25, scale=4, initialW=np.eye(2))
    >>> head(np.float32([[5, 0]]), np.int32([0])).array
    array([[3., 0.]], dtype=float32)
    """

    def __init__(
        self,
        in_size: int,
        class_count: int,
        margin: float = 0.35,
        scale: float = 64.0,
        *,
        initialW: Any = None,
        ignore_label: int | None = -1,
    ) -> None:
        super().__init__(in_size, class_count, initialW, ignore_label)
        self.margin = validate_number("margin", margin, minimum=0)
        self.scale = validate_number("scale", scale, above=0)

    def forward(self, h: ArrayLike, t: ArrayLike) -> chainer.Variable:
        """Compute the logits, with the margin applied.

        Args:
            h: An array or Variable, (N, in_size) or (N, in_size, 1, 1), of floats.
            t: Class indices in [0, class_count), (N,) integers.

        Returns:
            (N, class_count), of the dtype of ``h``.

        Raises:
            ValueError: If a label is out of range. On a GPU, the output is NaN instead.
            InvalidType: If an input has another shape or dtype.
        """
        distances, one_hot = self._compute_distances(h, t)
        return convert_dtype(self.scale * (1 - distances - self.margin * one_hot), h.dtype)
