"""The base of the losses that take features and their labels."""

from __future__ import annotations

import chainer
from chainer.utils import type_check

from chainer_reid._core.arrays import ArrayLike
from chainer_reid.functions.fused_node import FusedNode
from chainer_reid.functions.type_checks import expect_batch, squeeze_pooled


class LabeledNode(FusedNode):
    input_names = ("features", "labels")

    def check_type_forward(self, in_types: type_check.TypeInfoTuple) -> None:
        type_check._argname(in_types, self.input_names)
        expect_batch(*in_types)

    def apply_to_batch(
        self, features: ArrayLike, labels: ArrayLike
    ) -> tuple[chainer.Variable, ...]:
        return self.apply((squeeze_pooled(features), labels))
