"""The base of the distance nodes: one set against another, or against itself."""

from __future__ import annotations

from collections.abc import Sequence

import chainer
from chainer.utils import type_check

from chainer_reid._backends import get_backend
from chainer_reid._core.arrays import Array, ArrayLike, promote_to_float32
from chainer_reid._distances.metrics import Metric
from chainer_reid.functions.fused_node import Arrays, FusedNode
from chainer_reid.functions.type_checks import expect_matrix, squeeze_pooled


class PairwiseNode(FusedNode):
    metric: Metric

    def check_type_forward(self, in_types: type_check.TypeInfoTuple) -> None:
        type_check.expect(in_types.size() >= 1, in_types.size() <= 2)
        type_check._argname(in_types, ("a", "b")[: type_check.eval(in_types.size())])
        a = in_types[0]
        expect_matrix(a)
        for b in in_types[1:]:
            type_check.expect(b.dtype == a.dtype, b.ndim == 2)
            type_check.expect(b.shape[1] == a.shape[1])

    def apply_to_pair(self, a: ArrayLike, b: ArrayLike) -> chainer.Variable:
        return self.apply(tuple(map(squeeze_pooled, (a,) if b is None else (a, b))))[0]

    def compute_outputs(self, *inputs: Array) -> Arrays:
        sets = list(map(promote_to_float32, inputs))
        backend = get_backend(a=sets[0], b=sets[-1])
        self._matrix = backend.compute_distance_matrix(sets[0], sets[-1], self.metric)
        return (self._matrix.values,)

    def compute_gradients(self, inputs: Arrays, output_gradients: Sequence[Array]) -> Arrays:
        return self._matrix.compute_gradients(output_gradients[0], len(inputs) == 1)
