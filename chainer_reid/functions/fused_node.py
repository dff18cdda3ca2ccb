"""The base of the differentiable nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Optional

import chainer
import chainer.functions as F

from chainer_reid._core.arrays import Array
from chainer_reid.functions.static_graph import check_not_recording, is_recording

Arrays = tuple[Array, ...]
Variables = Sequence[Optional[chainer.Variable]]


class FusedNode(chainer.FunctionNode):
    """A node whose backward pass is a few kernels, and that is still differentiable twice.

    The first gradient comes from :meth:`compute_gradients`. Chainer derives higher ones from
    :meth:`build_reference_graph`.
    """

    def compute_outputs(self, *inputs: Array) -> Arrays:
        """Return the outputs, and keep what :meth:`compute_gradients` needs."""
        raise NotImplementedError

    def compute_gradients(self, inputs: Arrays, output_gradients: Sequence[Array | None]) -> Arrays:
        """Return the gradients of the leading inputs. An unused output's gradient is None."""
        raise NotImplementedError

    def build_reference_graph(self, *inputs: chainer.Variable) -> tuple[chainer.Variable, ...]:
        """Return the outputs, up to a constant, built from other nodes."""
        raise NotImplementedError

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs(tuple(range(len(inputs))))
        outputs = self.compute_outputs(*inputs)
        return tuple(chainer.utils.force_array(y, inputs[0].dtype) for y in outputs)

    def backward(self, indexes: Sequence[int], gys: Variables) -> Variables:
        inputs = self.get_retained_inputs()
        targets = [i for i in indexes if inputs[i].dtype.kind == "f"]
        node = _Gradient(self, targets, [gy is not None for gy in gys])
        arguments = (*inputs, *(gy for gy in gys if gy is not None))
        # A static graph replays only the nodes that were applied. Otherwise a node is overhead.
        if chainer.config.enable_backprop or is_recording():
            gxs = node.apply(arguments)
        else:
            gxs = map(chainer.Variable, node.compute_outputs(tuple(x.array for x in arguments)))
        by_index = dict(zip(targets, gxs))
        return [by_index.get(i) for i in indexes]


class _Gradient(chainer.FunctionNode):
    """Maps a node's inputs and its used outputs' gradients to the gradients of ``targets``."""

    def __init__(self, node: FusedNode, targets: list[int], is_output_used: list[bool]) -> None:
        self._node, self._targets, self._is_output_used = node, targets, is_output_used

    def compute_outputs(self, arguments: Arrays) -> Arrays:
        input_count = len(arguments) - sum(self._is_output_used)
        inputs, used = arguments[:input_count], iter(arguments[input_count:])
        gys = [next(used) if is_used else None for is_used in self._is_output_used]
        gxs = self._node.compute_gradients(inputs, gys)
        return tuple(chainer.utils.force_array(gxs[i], inputs[i].dtype) for i in self._targets)

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs(tuple(range(len(inputs))))
        return self.compute_outputs(inputs)

    def backward(self, indexes: Sequence[int], ggxs: Variables) -> Variables:
        check_not_recording(f"the second derivative of {self._node.label}")
        with chainer.force_backprop_mode():
            # One Variable may fill two roles, and each role has its own gradient.
            roles = [
                F.identity(x) if x.requires_grad else chainer.Variable(x.array)
                for x in self.get_retained_inputs()
            ]
            # Plain nodes overflow and cancel where the fused ones do not, so they get float64.
            promoted = [F.cast(x, "d") if x.dtype.kind == "f" else x for x in roles]
            input_count = len(promoted) - sum(self._is_output_used)
            outputs = self._node.build_reference_graph(*promoted[:input_count])
            gxs = chainer.grad(
                [y for y, is_used in zip(outputs, self._is_output_used) if is_used],
                [roles[i] for i in self._targets],
                promoted[input_count:],
                enable_double_backprop=True,
            )
        used = [(gx, ggx) for gx, ggx in zip(gxs, ggxs) if gx is not None and ggx is not None]
        if not used:
            return [None] * len(indexes)
        return chainer.grad(
            [gx for gx, _ in used],
            [roles[i] for i in indexes],
            [ggx for _, ggx in used],
            enable_double_backprop=chainer.config.enable_backprop,
        )
