"""Convolution as the product of the input's patches with the filters."""

from __future__ import annotations

import numpy as np

from chainer_reid.links.model.blocks import get_windows, pad_images


class PatchProduct:
    """Handles every odd size and every stride. Images are (N, H, W, C)."""

    def __init__(self, size: int, stride: int) -> None:
        self._size, self._stride = size, stride

    def _gather_patches(self, x: np.ndarray) -> np.ndarray:
        size, stride = self._size, self._stride
        if size == 1:
            return x[:, ::stride, ::stride].reshape(-1, x.shape[3])
        return get_windows(pad_images(x, size // 2), size, stride).reshape(-1, size**2 * x.shape[3])

    def prepare_filters(self, weights: np.ndarray) -> np.ndarray:
        """Convert filters, (O, C, size, size), to the operand of :meth:`convolve`."""
        return weights.transpose(0, 2, 3, 1).reshape(len(weights), -1).T

    def convolve(self, x: np.ndarray, operand: np.ndarray, y: np.ndarray) -> None:
        np.matmul(self._gather_patches(x), operand, out=y.reshape(-1, y.shape[3]))

    def compute_operand_gradient(self, x: np.ndarray, gy: np.ndarray) -> np.ndarray:
        return gy.reshape(-1, gy.shape[3]).T @ self._gather_patches(x)

    def restore_filters(self, gradient: np.ndarray) -> np.ndarray:
        """Convert a sum of operand gradients to the filters' gradient."""
        return gradient.reshape(len(gradient), self._size, self._size, -1).transpose(0, 3, 1, 2)
