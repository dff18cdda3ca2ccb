from __future__ import annotations

import chainer
import chainer.functions as F

from chainer_reid._core.arrays import ArrayLike
from chainer_reid._distances.metrics import COSINE
from chainer_reid.functions.distance.pairwise_node import PairwiseNode


def _normalize_rows(rows: chainer.Variable) -> chainer.Variable:
    magnitudes = abs(rows.array).max(axis=1, keepdims=True)
    is_zero = (magnitudes == 0).astype(rows.dtype)
    scaled = rows * ((1 - is_zero) / (magnitudes + is_zero))  # so that no square overflows
    return scaled * F.rsqrt(F.sum(scaled * scaled, axis=1, keepdims=True) + is_zero)


class CosineDistance(PairwiseNode):
    """One minus the cosines between rows."""

    metric = COSINE

    def build_reference_graph(self, *inputs: chainer.Variable) -> tuple[chainer.Variable, ...]:
        unit_vectors = list(map(_normalize_rows, inputs))
        return (1 - F.matmul(unit_vectors[0], unit_vectors[-1], transb=True),)


def cosine_distance(a: ArrayLike, b: ArrayLike = None) -> chainer.Variable:
    """Compute the cosine distances between rows.

    The output is::

        y[i, j] = 1 - dot(a[i], b[j]) / (norm(a[i]) * norm(b[j]))

    No entry is negative, and equal rows are at exactly 0, however large or small they are. An
    all-zero row is at 1 from everything, itself included, and gets a zero gradient.

    Args:
        a: An array or Variable, (N, L) or (N, L, 1, 1), of float16, float32 or float64.
        b: An array or Variable, (M, L) or (M, L, 1, 1), of the dtype of ``a``. With None, it is
            ``a``.

    Returns:
        The distances, (N, M), of the inputs' dtype.

    Raises:
        InvalidType: If an input has another shape or dtype.

    >>> import numpy as np
    >>> cosine_distance(np.float32([[1e20, 0]]), np.float32([[1, 0], [0, 1], [-2, 0]])).array
    array([[0., 1., 2.]], dtype=float32)
    """
    return CosineDistance().apply_to_pair(a, b)
