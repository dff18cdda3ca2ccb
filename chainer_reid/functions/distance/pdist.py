from __future__ import annotations

import chainer
import chainer.functions as F

from chainer_reid._core.arrays import ArrayLike
from chainer_reid._distances.metrics import SQUARED_EUCLIDEAN
from chainer_reid.functions.distance.pairwise_node import PairwiseNode


class PDist(PairwiseNode):
    """Squared Euclidean distances."""

    metric = SQUARED_EUCLIDEAN

    def build_reference_graph(self, *inputs: chainer.Variable) -> tuple[chainer.Variable, ...]:
        center = inputs[-1].array.mean(axis=0)
        a, b = inputs[0] - center, inputs[-1] - center
        norms = F.sum(a * a, axis=1, keepdims=True) + F.sum(b * b, axis=1)
        return (norms - 2 * F.matmul(a, b, transb=True),)


def pdist(a: ArrayLike, b: ArrayLike = None) -> chainer.Variable:
    """Compute the squared Euclidean distances between rows.

    The output is::

        y[i, j] = sum((a[i] - b[j]) ** 2)

    No entry is negative, and equal rows are at exactly 0. In float32 every entry is within 1e-4 of
    its true value, relatively, whatever the rows' offset, unless its squares underflow.

    Args:
        a: An array or Variable, (N, L) or (N, L, 1, 1), of float16, float32 or float64.
        b: An array or Variable, (M, L) or (M, L, 1, 1), of the dtype of ``a``. With None, it is
            ``a``.

    Returns:
        The distances, (N, M), of the inputs' dtype.

    Raises:
        InvalidType: If an input has another shape or dtype.

    >>> import numpy as np
    >>> pdist(np.float32([[4096, 0]]), np.float32([[4097, 0], [4099, 4]])).array
    array([[ 1., 25.]], dtype=float32)
    """
    return PDist().apply_to_pair(a, b)
