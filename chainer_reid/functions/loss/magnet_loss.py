from __future__ import annotations

from collections.abc import Sequence

import chainer
import chainer.functions as F
import numpy as np
from chainer.utils import type_check

from chainer_reid._core.arrays import (
    Array,
    ArrayLike,
    IndexArray,
    get_array_module,
    promote_to_float32,
)
from chainer_reid._core.labels import as_labels, has_string_dtype
from chainer_reid._pairwise.magnet import EPSILON, MagnetComputation
from chainer_reid.functions.distance.pdist import pdist
from chainer_reid.functions.fused_node import Arrays
from chainer_reid.functions.loss.label_masks import find_included
from chainer_reid.functions.loss.labeled_node import LabeledNode
from chainer_reid.functions.static_graph import RecordedArray, is_recording
from chainer_reid.functions.type_checks import expect_batch, squeeze_pooled, validate_integer_label


def _convert_unique_labels(unique_labels: ArrayLike) -> IndexArray:
    labels = as_labels("unique_labels", unique_labels)
    if has_string_dtype(labels):
        raise ValueError("unique_labels must contain integers, as labels does, not strings")
    return labels


class MagnetLoss(LabeledNode):
    def __init__(self, margin: float, unique_labels: ArrayLike, ignore_label: int | None) -> None:
        self.margin, self.ignore_label = float(margin), validate_integer_label(ignore_label)
        self.unique_labels = (
            None if unique_labels is None else _convert_unique_labels(unique_labels)
        )
        # A static graph updates only a node's inputs, so there a Variable must be one.
        is_input = is_recording() and isinstance(unique_labels, chainer.Variable)
        self._extra_inputs = (unique_labels,) if is_input else ()
        self._recorded_means: RecordedArray | None = None

    def check_type_forward(self, in_types: type_check.TypeInfoTuple) -> None:
        if self._extra_inputs:
            expect_batch(*in_types[:2])
        else:
            super().check_type_forward(in_types)

    def apply_to_batch(
        self, features: ArrayLike, labels: ArrayLike
    ) -> tuple[chainer.Variable, ...]:
        outputs = self.apply((squeeze_pooled(features), labels, *self._extra_inputs))
        if is_recording() and self.unique_labels is None:
            self._recorded_means = RecordedArray(outputs[1].array)
        return outputs

    def _check_static_shapes(self) -> None:
        """Chainer replays a graph directly after recording it, so this raises in the first call."""
        if self._recorded_means is not None and self._recorded_means.has_consumer():
            raise RuntimeError(
                "the class means of magnet_loss are used inside chainer.static_graph, but their "
                "shape depends on the batch; pass unique_labels to make it constant"
            )
        self._recorded_means = None

    def compute_outputs(self, *inputs: Array) -> Arrays:
        self._check_static_shapes()
        features, labels = promote_to_float32(inputs[0]), inputs[1]
        if self._extra_inputs:
            self.unique_labels = _convert_unique_labels(inputs[2])
        self._included = slice(None)
        if self.ignore_label is not None:
            is_included = find_included(labels, self.ignore_label)
            self._included = get_array_module(labels).flatnonzero(is_included)
            features, labels = features[self._included], labels[self._included]
            if not len(labels):
                raise ValueError(f"labels contains only ignore_label, {self.ignore_label}")
        self._magnet = MagnetComputation(features, labels, self.margin, self.unique_labels)
        return self._magnet.loss, self._magnet.listed_means, self._magnet.variance

    def compute_gradients(self, inputs: Arrays, output_gradients: Sequence[Array | None]) -> Arrays:
        included_gradient = self._magnet.compute_gradient(*output_gradients)
        if self.ignore_label is None:
            return (included_gradient,)
        gradient = get_array_module(inputs[0]).zeros(inputs[0].shape, included_gradient.dtype)
        gradient[self._included] = included_gradient
        return (gradient,)

    def build_reference_graph(self, *inputs: chainer.Variable) -> tuple[chainer.Variable, ...]:
        features, magnet = inputs[0][self._included], self._magnet
        own, sizes = features.xp.zeros(magnet.is_largest.shape), magnet.classes.sizes
        own[magnet.own_entries] = 1
        means = F.matmul(own / features.xp.maximum(sizes, 1), features, transa=True)
        distances = pdist(features, means)
        variance = F.sum(distances * own) / max(len(features) - 1, 1)
        logits = distances / (-2 * (variance + EPSILON)) - self.margin * own
        tie_weights = magnet.is_largest / magnet.is_largest.sum(axis=1, keepdims=True)
        is_present = (sizes > 0).astype(np.float64)
        weights = F.exp((logits - F.sum(logits * tie_weights, axis=1, keepdims=True)) * is_present)
        others = F.sum(weights * (is_present - own), axis=1)
        ratios = F.sum(weights * own, axis=1) / (EPSILON + others)
        listed = means[magnet.listed_classes] * magnet.is_listed[:, None].astype(np.float64)
        return F.mean(F.relu(-F.log(EPSILON + ratios))), listed, variance


def magnet_loss(
    features: ArrayLike,
    labels: ArrayLike,
    margin: float = 1.0,
    unique_labels: ArrayLike = None,
    *,
    ignore_label: int | None = None,
) -> tuple[chainer.Variable, ...]:
    """Compute the magnet loss with one cluster for each class.

    With ``D[i, c]`` the squared distance from sample i to the mean of class c, and ``eps = 1e-4``::

        variance = sum(D[i, own class]) / max(N - 1, 1)
        z[i, c]  = -D[i, c] / (2 * (variance + eps)) - margin * (c is the own class)
        w        = exp(z - max(z[i]))
        loss     = mean(max(0, -log(eps + w[i, own class] / (eps + sum(w[i, other classes])))))

    All three outputs are differentiable. See Rippel et al., `Metric Learning with Adaptive Density
    Discrimination <https://arxiv.org/abs/1511.05939>`_.

    Args:
        features: An array or Variable, (N, L) or (N, L, 1, 1), of floats.
        labels: (N,) integers.
        margin: The amount subtracted from the logit of a sample's own class.
        unique_labels: The classes whose means to return, (C,) integers; an absent class has a row
            of zeros. By default, those of the batch in order of first appearance. The loss always
            uses the batch's classes.
        ignore_label: Samples with this label are excluded. By default none is, as in the original.

    Returns:
        The scalar loss, the class means (C, L), and the scalar variance, of the dtype of
        ``features``.

    Raises:
        ValueError: If ``ignore_label`` or ``unique_labels`` is not integral, or if every sample is
            ignored.
        InvalidType: If an input has another shape or dtype.
        RuntimeError: If a static graph uses the means, and ``unique_labels`` is None.

    >>> features = np.float32([[0], [1], [2], [3]])
    >>> loss, means, variance = magnet_loss(features, np.int32([1, 2, 1, 2]))
    >>> round(loss.item(), 5), means.array.tolist(), round(variance.item(), 5)
    (0.68734, [[1.0], [2.0]], 1.33333)
    """
    return MagnetLoss(margin, unique_labels, ignore_label).apply_to_batch(features, labels)
