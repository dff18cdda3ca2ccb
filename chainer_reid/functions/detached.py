"""Values without a gradient, such as masks and weights, that are computed from a batch."""

from __future__ import annotations

from collections.abc import Callable

import chainer

from chainer_reid._core.arrays import Array, ArrayLike
from chainer_reid.functions.fused_node import Arrays


class Detached(chainer.FunctionNode):
    def __init__(self, function: Callable[..., Arrays]) -> None:
        self._function = function

    def forward(self, inputs: Arrays) -> tuple[Array, ...]:
        return tuple(map(chainer.utils.force_array, self._function(*inputs)))


def compute_detached(
    function: Callable[..., Arrays], *inputs: ArrayLike
) -> tuple[chainer.Variable, ...]:
    """Apply ``function`` to the arrays of ``inputs``, and return its arrays as constant Variables.

    A static graph replays only nodes, so it would reuse the first batch's values of any array
    that is computed outside one.
    """
    with chainer.no_backprop_mode():
        outputs = Detached(function).apply(inputs)
    for output in outputs:
        output._requires_grad = output.node._requires_grad = False  # Chainer has no public setter
    return outputs
