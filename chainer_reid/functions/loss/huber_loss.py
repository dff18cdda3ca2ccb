from __future__ import annotations

from collections.abc import Sequence

import chainer
import chainer.functions as F
import numpy as np
from chainer.backends import cuda
from chainer.utils import type_check

from chainer_reid._core.arrays import Array, ArrayLike
from chainer_reid.functions.fused_node import Arrays, FusedNode


class HuberLoss(FusedNode):
    """The node behind :func:`huber_loss`. One instance may be called, or applied, many times.

    Args:
        delta: The error at which the loss becomes linear; not negative.
        reduce: ``'sum_along_second_axis'`` turns (N, K, ...) into (N, ...); ``'no'`` keeps the
            shape.

    Attributes:
        delta (float): As given.
        reduce (str): As given.

    Raises:
        ValueError: If ``delta`` is negative, or ``reduce`` is unknown.

    >>> HuberLoss(1.0, reduce="no")(np.float32([3, 0.5]), np.float32([0, 0])).array
    array([2.5  , 0.125], dtype=float32)
    """

    def __init__(self, delta: float, reduce: str = "sum_along_second_axis") -> None:
        if reduce not in ("sum_along_second_axis", "no"):
            raise ValueError(
                "only 'sum_along_second_axis' and 'no' are valid for 'reduce', "
                f"but '{reduce}' is given"
            )
        if not delta >= 0:
            raise ValueError(f"delta must not be negative, but {delta} is given")
        self.delta = float(delta)  # a NumPy float64 would promote float32 arrays
        self.reduce = reduce

    def __call__(self, *inputs: ArrayLike) -> chainer.Variable:
        """Compute the loss.

        Args:
            *inputs: ``x`` and ``t`` of :func:`huber_loss`, each (N, K, ...).

        Returns:
            The loss, (N, ...) or (N, K, ...), of the inputs' dtype.

        Raises:
            InvalidType: If an input has another shape or dtype.
        """
        return self.apply(inputs)[0]

    def apply(self, inputs: Sequence[ArrayLike]) -> tuple[chainer.Variable, ...]:
        """Compute the loss, with the interface of :meth:`chainer.FunctionNode.apply`.

        Args:
            inputs: ``x`` and ``t`` of :func:`huber_loss`, each (N, K, ...).

        Returns:
            A tuple with the loss as its only entry.

        Raises:
            InvalidType: If an input has another shape or dtype.
        """
        # A node holds the graph of one application.
        node = self
        if self.inputs is not None:
            node = object.__new__(type(self))
            node.__dict__ = dict(vars(self))
        return FusedNode.apply(node, inputs)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.delta, self.reduce)  # without the graph of its last application

    def check_type_forward(self, in_types: type_check.TypeInfoTuple) -> None:
        type_check.expect(in_types.size() == 2)
        x, t = in_types
        configured = chainer.get_dtype()
        dtype = configured.type if type_check.eval(x.dtype) == configured else np.float32
        type_check.expect(x.dtype == dtype, t.dtype == dtype, x.shape == t.shape)
        if self.reduce != "no":
            type_check.expect(x.ndim >= 2)

    def compute_outputs(self, *inputs: Array) -> Arrays:
        xp = cuda.get_array_module(*inputs)
        error = xp.subtract(*inputs, dtype=np.promote_types(inputs[0].dtype, np.float32))
        self._derivatives = error.clip(-self.delta, self.delta)
        # With d the derivative, d * (error - d / 2) is both branches, and cannot cancel.
        error -= 0.5 * self._derivatives
        error *= self._derivatives
        return (error if self.reduce == "no" else error.sum(axis=1),)

    def compute_gradients(self, inputs: Arrays, output_gradients: Sequence[Array]) -> Arrays:
        (gy,) = output_gradients
        gx = self._derivatives * (gy if self.reduce == "no" else gy[:, None])
        return gx, -gx

    def build_reference_graph(self, *inputs: chainer.Variable) -> tuple[chainer.Variable, ...]:
        error = inputs[0] - inputs[1]
        xp = error.xp
        is_quadratic = xp.asarray(abs(error.array) <= self.delta)
        derivatives = F.where(is_quadratic, error, xp.asarray(self._derivatives, error.dtype))
        loss = derivatives * (error - 0.5 * derivatives)
        return (loss if self.reduce == "no" else F.sum(loss, axis=1),)


def huber_loss(
    x: ArrayLike, t: ArrayLike, delta: float, reduce: str = "sum_along_second_axis"
) -> chainer.Variable:
    """Compute the Huber loss.

    With ``e = abs(x - t)``, each element's loss is::

        e ** 2 / 2               if e <= delta
        delta * (e - delta / 2)  otherwise

    See Huber, *Robust Estimation of a Location Parameter* (1964).

    Args:
        x: An array or Variable, (N, K, ...), of float32 or of ``chainer.config.dtype``. With
            ``reduce='no'`` it may have any shape.
        t: The target, of the same shape and dtype.
        delta: The error at which the loss becomes linear; not negative.
        reduce: ``'sum_along_second_axis'`` turns (N, K, ...) into (N, ...); ``'no'`` keeps the
            shape.

    Returns:
        The loss, (N, ...) or (N, K, ...), of the inputs' dtype.

    Raises:
        ValueError: If ``delta`` is negative, or ``reduce`` is unknown.
        InvalidType: If an input has another shape or dtype.

    >>> huber_loss(np.float32([[3, 0.5]]), np.float32([[0, 0]]), delta=1).array
    array([2.625], dtype=float32)
    """
    return HuberLoss(delta, reduce)(x, t)
