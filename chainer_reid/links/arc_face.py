from __future__ import annotations

import math
from typing import Any

import chainer
import chainer.functions as F
import numpy as np

from chainer_reid._core.arrays import Array, ArrayLike
from chainer_reid.functions.detached import compute_detached
from chainer_reid.functions.fused_node import Arrays
from chainer_reid.functions.type_checks import convert_dtype, validate_number
from chainer_reid.links.class_vectors import ClassVectors

_DEFAULT_MARGIN = math.radians(28.6)


class ArcFace(ClassVectors):
    """A classification head with an additive margin on the angle to the target class.

    With ``a[i, c]`` the angle between ``h[i]`` and ``W[c]``, the logits, for a softmax
    cross-entropy, are::

        y[i, c] = scale * cos(a[i, c] + margin * (c == t[i]))

    Where the target's angle exceeds ``pi - margin``, its logit is
    ``scale * (cos(a[i, c]) - margin * sin(margin))``, so that it keeps decreasing. See Deng et al.,
    `ArcFace: Additive Angular Margin Loss for Deep Face Recognition
    <https://arxiv.org/abs/1801.07698>`_.

    Args:
        in_size: The number of features.
        class_count: The number of classes.
        margin: The angle added to the target's, in radians, in [0, pi / 2]. The default is
            pytorch-metric-learning's 28.6 degrees.
        scale: The factor of the cosines; positive.
        initialW: The initializer of ``W``; by default, that of ``L.Linear``.
        ignore_label: Samples with this label get no margin. None applies it to all.

    Attributes:
        W (~chainer.Parameter): The class weights, (class_count, in_size).
        margin (float): As given.
        scale (float): As given.

    Raises:
        ValueError: If an argument is out of range, or ``ignore_label`` is not an integer or None.

    >>> head = ArcFace(2, 2, margin=math.pi / 3, scale=4, initialW=np.eye(2))
    >>> head(np.float32([[5, 0]]), np.int32([0])).array.round(4)
    array([[2., 0.]], dtype=float32)
    """

    def __init__(
        self,
        in_size: int,
        class_count: int,
        margin: float = _DEFAULT_MARGIN,
        scale: float = 64.0,
        *,
        initialW: Any = None,
        ignore_label: int | None = -1,
    ) -> None:
        super().__init__(in_size, class_count, initialW, ignore_label)
        self.margin = validate_number("margin", margin, minimum=0, maximum=math.pi / 2)
        self.scale = validate_number("scale", scale, above=0)

    def _select_branches(self, distances: Array) -> Arrays:
        """Indicate the angles up to ``pi - margin``, and those of them whose sine is not 0."""
        is_rotated = distances <= 1 + math.cos(self.margin)
        # The sine has an infinite derivative with respect to the cosine at 0 and at pi.
        has_sine = is_rotated & (distances * (2 - distances) > np.finfo(distances.dtype).eps ** 2)
        return is_rotated.astype(distances.dtype), has_sine.astype(distances.dtype)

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
        target = F.sum(distances * one_hot, axis=1, keepdims=True)
        is_rotated, has_sine = compute_detached(self._select_branches, target)
        sines = has_sine * F.sqrt(has_sine * target * (2 - target) + (1 - has_sine))
        cos_margin, sin_margin = math.cos(self.margin), math.sin(self.margin)
        rotation = is_rotated * (1 - target) * (cos_margin - 1) - sines * sin_margin
        changes = rotation + (is_rotated - 1) * (self.margin * sin_margin)
        return convert_dtype(self.scale * (one_hot * changes - distances) + self.scale, h.dtype)
