from __future__ import annotations

from collections.abc import Sequence

import chainer
import chainer.functions as F

from chainer_reid._core.arrays import Array, ArrayLike, get_array_module, promote_to_float32
from chainer_reid.functions.fused_node import Arrays
from chainer_reid.functions.loss.label_masks import (
    compute_mean_weights,
    encode_classes,
)
from chainer_reid.functions.loss.labeled_node import LabeledNode
from chainer_reid.functions.type_checks import validate_integer_label, validate_number


class SmoothedCrossEntropy(LabeledNode):
    input_names = ("logits", "labels")

    def __init__(self, smoothing: float, ignore_label: int | None) -> None:
        self.smoothing = validate_number("smoothing", smoothing, minimum=0, maximum=1)
        self.ignore_label = validate_integer_label(ignore_label)

    def compute_outputs(self, *inputs: Array) -> Arrays:
        logits, xp = promote_to_float32(inputs[0]), get_array_module(inputs[0])
        self._class_indices, indicators = encode_classes(
            inputs[1], logits.shape[1], self.ignore_label, logits.dtype
        )
        self._weights = compute_mean_weights(indicators, logits.dtype)
        shifted = logits - logits.max(axis=1, keepdims=True)
        expected = (1 - self.smoothing) * shifted[xp.arange(len(logits)), self._class_indices]
        if self.smoothing:  # without it, another class's logit may be -inf
            expected += self.smoothing * shifted.mean(axis=1)
        self._exponentials = xp.exp(shifted, out=shifted)
        self._sums = self._exponentials.sum(axis=1)
        return (((xp.log(self._sums) - expected) * self._weights).sum(),)

    def compute_gradients(self, inputs: Arrays, output_gradients: Sequence[Array]) -> Arrays:
        weights = self._weights * output_gradients[0]
        gradient = self._exponentials * (weights / self._sums)[:, None]
        gradient -= (self.smoothing / gradient.shape[1] * weights)[:, None]
        rows = get_array_module(gradient).arange(len(gradient))
        gradient[rows, self._class_indices] -= (1 - self.smoothing) * weights
        return (gradient,)

    def build_reference_graph(self, *inputs: chainer.Variable) -> tuple[chainer.Variable, ...]:
        log_probabilities, weights = F.log_softmax(inputs[0]), self._weights.astype(inputs[0].dtype)
        target = F.select_item(log_probabilities, self._class_indices)
        expected = (1 - self.smoothing) * target + self.smoothing * F.mean(log_probabilities, 1)
        return (-F.sum(expected * weights),)


def smoothed_cross_entropy(
    logits: ArrayLike, labels: ArrayLike, smoothing: float = 0.1, *, ignore_label: int | None = -1
) -> chainer.Variable:
    """Compute the softmax cross-entropy with label smoothing.

    With ``C`` classes, the loss is::

        target[i, c] = (1 - smoothing) * (c == labels[i]) + smoothing / C
        loss         = mean(-sum(target[i] * log(softmax(logits[i]))))

    The mean is over the samples that are not ignored; without any, the loss is 0. See Szegedy et
    al., `Rethinking the Inception Architecture for Computer Vision
    <https://arxiv.org/abs/1512.00567>`_.

    Args:
        logits: An array or Variable, (N, C) or (N, C, 1, 1), of floats.
        labels: Class indices in [0, C), (N,) integers.
        smoothing: The probability that is spread uniformly over all classes, in [0, 1].
        ignore_label: Samples with this label are excluded. None keeps all.

    Returns:
        A scalar of the dtype of ``logits``.

    Raises:
        ValueError: If ``smoothing`` is outside [0, 1], ``ignore_label`` is not an integer or None,
            or a label is out of range. On a GPU, such a label makes the loss NaN instead.
        InvalidType: If an input has another shape or dtype.

    >>> import numpy as np
    >>> round(smoothed_cross_entropy(np.float32([[2, 0], [0, 9]]), np.int32([0, -1])).item(), 4)
    0.2269
    """
    return SmoothedCrossEntropy(smoothing, ignore_label).apply_to_batch(logits, labels)[0]
