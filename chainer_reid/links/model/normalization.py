"""Batch normalization in training mode on the CPU, fused with the residual sum and the ReLU."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np

from chainer_reid._core.arrays import Array
from chainer_reid.functions.fused_node import Arrays, FusedNode
from chainer_reid.links.model.blocks import map_image_blocks, to_channels_first, to_channels_last


def _average_blocks(function: Callable[[slice], np.ndarray], x: np.ndarray) -> np.ndarray:
    """Return the mean over all pixels of ``x``, from each block's sums per channel."""
    total = np.sum(map_image_blocks(function, x), axis=0, dtype=np.float64)
    return (total / x[..., 0].size).astype(x.dtype)


def _sum_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("nhwc,nhwc->c", a, b)


def finish_layer(y: np.ndarray, bias: np.ndarray, residuals: Arrays, has_relu: bool) -> None:
    """Add a bias and the residual, if any, and apply the ReLU, in place."""
    for term in bias, *residuals:
        y += term
    if has_relu:
        np.maximum(y, 0, out=y)


class FusedBatchNormalization(FusedNode):
    """Maps ``(x, gamma, beta)`` and an optional residual to ``relu(link(x) + residual)``.

    It updates the link's running statistics, as the link would.
    """

    def __init__(self, link: L.BatchNormalization, has_relu: bool) -> None:
        self._link, self._has_relu = link, has_relu

    def _update_statistics(self, mean: np.ndarray, variance: np.ndarray, count: int) -> None:
        link, unbiased_variance = self._link, variance * (count / max(count - 1, 1))
        if not chainer.config.in_recomputing:
            link.avg_mean += (1 - link.decay) * (mean - link.avg_mean)
            link.avg_var += (1 - link.decay) * (unbiased_variance - link.avg_var)

    def compute_outputs(self, *inputs: np.ndarray) -> Arrays:
        x, (gamma, beta) = to_channels_last(inputs[0]), inputs[1:3]
        mean = self._mean = _average_blocks(lambda block: x[block].sum(axis=(0, 1, 2)), x)
        y = self._output = np.empty(x.shape, x.dtype)

        def center_block(block: slice) -> np.ndarray:
            np.subtract(x[block], mean, out=y[block])
            return _sum_products(y[block], y[block])

        variance = _average_blocks(center_block, x)
        self._update_statistics(mean, variance, x[..., 0].size)
        self._inverse_deviation = (variance + self._link.eps) ** -0.5

        def scale_block(block: slice) -> None:
            y[block] *= gamma * self._inverse_deviation
            residuals = tuple(to_channels_last(residual)[block] for residual in inputs[3:])
            finish_layer(y[block], beta, residuals, self._has_relu)

        map_image_blocks(scale_block, x)
        return (to_channels_first(y),)

    def compute_gradients(self, inputs: Arrays, output_gradients: Sequence[Array]) -> Arrays:
        x, gy = to_channels_last(inputs[0]), to_channels_last(output_gradients[0])
        gx, masked = np.empty(x.shape, x.dtype), np.empty(x.shape, x.dtype)

        def reduce_block(block: slice) -> np.ndarray:
            np.multiply(gy[block], self._output[block] > 0 if self._has_relu else 1, masked[block])
            np.subtract(x[block], self._mean, out=gx[block])
            return np.array([masked[block].sum((0, 1, 2)), _sum_products(masked[block], gx[block])])

        mean_gradient, covariance = _average_blocks(reduce_block, x)

        def project_block(block: slice) -> None:
            gx[block] *= -covariance * self._inverse_deviation**2
            gx[block] += masked[block]
            gx[block] -= mean_gradient
            gx[block] *= inputs[1] * self._inverse_deviation

        map_image_blocks(project_block, x)
        count = x[..., 0].size
        ggamma, gbeta = count * covariance * self._inverse_deviation, count * mean_gradient
        return to_channels_first(gx), ggamma, gbeta, to_channels_first(masked)

    def build_reference_graph(self, *inputs: chainer.Variable) -> tuple[chainer.Variable, ...]:
        h = sum(inputs[3:], F.batch_normalization(*inputs[:3], eps=self._link.eps))
        return (F.relu(h) if self._has_relu else h,)
