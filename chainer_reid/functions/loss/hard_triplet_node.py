"""The node of the triplet losses: each anchor's farthest positive and nearest negative."""

from __future__ import annotations

from collections.abc import Sequence

import chainer
import chainer.functions as F

from chainer_reid._backends import get_backend
from chainer_reid._backends.interface import TripletOptions
from chainer_reid._core.arrays import Array, promote_to_float32
from chainer_reid.functions.distance.pdist import pdist
from chainer_reid.functions.fused_node import Arrays
from chainer_reid.functions.loss.labeled_node import LabeledNode


class HardTripletLoss(LabeledNode):
    def __init__(self, options: TripletOptions) -> None:
        self.options = options

    def compute_outputs(self, *inputs: Array) -> Arrays:
        features, labels = promote_to_float32(inputs[0]), inputs[1]
        backend = get_backend(features=features, labels=labels)
        self._loss = backend.compute_triplet_loss(features, labels, self.options)
        return (self._loss.value,)

    def compute_gradients(self, inputs: Arrays, output_gradients: Sequence[Array]) -> Arrays:
        return (self._loss.compute_gradient(output_gradients[0]),)

    def build_reference_graph(self, *inputs: chainer.Variable) -> tuple[chainer.Variable, ...]:
        (margin, epsilon, _), (anchor_weights, tie_weights) = self.options, self._loss.get_weights()
        squared = pdist(inputs[0]) + epsilon
        is_zero_distance = (squared.array == 0).astype(squared.dtype)
        distances = (F.sqrt(squared + is_zero_distance) - is_zero_distance) * (1 - is_zero_distance)
        differences = F.sum(distances * tie_weights, axis=1)
        penalties = F.softplus(differences) if margin is None else F.relu(differences + margin)
        return (F.sum(penalties * anchor_weights),)
