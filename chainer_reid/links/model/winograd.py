"""3 x 3 convolution with a quarter of the multiplications.

This is F(4 x 4, 3 x 3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (CVPR
2016). Input tiles of 6 x 6 and the filters are transformed, so that each of the 36 coefficients is
one matrix product over the channels. The transforms are matrix products too.
"""

from __future__ import annotations

import numpy as np

from chainer_reid._core.partition import divide_up
from chainer_reid.links.model.blocks import get_windows, pad_images

FILTER_SIDE, OUTPUT_SIDE, _INPUT_SIDE = 3, 4, 6

#: With infinity, the interpolation points. Reciprocal magnitudes keep the rounding error small.
_POINTS = (0, 1, -1, 0.5, -2)


def _build_evaluation_matrix(side: int) -> np.ndarray:
    """Return the (36, side**2) map from a polynomial in two variables to its values."""
    matrix = np.vstack([np.vander(_POINTS, side, increasing=True), np.eye(side)[-1]])
    return np.kron(matrix, matrix)


_FILTER_TRANSFORM = _build_evaluation_matrix(FILTER_SIDE)
_OUTPUT_TRANSFORM = _build_evaluation_matrix(OUTPUT_SIDE)
_INPUT_TRANSFORM = np.linalg.inv(_build_evaluation_matrix(_INPUT_SIDE)).T


def _apply_transform(transform: np.ndarray, array: np.ndarray) -> np.ndarray:
    """Multiply along the first axis."""
    product = transform.astype(array.dtype) @ array.reshape(len(array), -1)
    return product.reshape(len(transform), *array.shape[1:])


def _gather_tiles(images: np.ndarray, side: int) -> np.ndarray:
    """Return (side**2, tiles, C): each output tile, with the border that makes it ``side`` wide."""
    padded = pad_images(images, (side - OUTPUT_SIDE) // 2, multiple=OUTPUT_SIDE)
    tiles = get_windows(padded, side, OUTPUT_SIDE).transpose(3, 4, 0, 1, 2, 5)
    return tiles.reshape(side**2, -1, images.shape[3])


def _transform_input(x: np.ndarray) -> np.ndarray:
    return _apply_transform(_INPUT_TRANSFORM, _gather_tiles(x, _INPUT_SIDE))


class WinogradProduct:
    """The methods of ``PatchProduct``, for size 3 and stride 1."""

    def prepare_filters(self, weights: np.ndarray) -> np.ndarray:
        taps = weights.reshape(-1, FILTER_SIDE**2).T
        return (
            _apply_transform(_FILTER_TRANSFORM, taps).reshape(-1, *weights.shape[:2]).swapaxes(1, 2)
        )

    def convolve(self, x: np.ndarray, operand: np.ndarray, y: np.ndarray) -> None:
        count, height, _, channel_count = y.shape
        tiles = _apply_transform(_OUTPUT_TRANSFORM.T, _transform_input(x) @ operand)
        row_count = divide_up(height, OUTPUT_SIDE)
        tiles = tiles.reshape(OUTPUT_SIDE, OUTPUT_SIDE, count, row_count, -1, channel_count)
        for row, column in np.ndindex(OUTPUT_SIDE, OUTPUT_SIDE):
            pixels = y[:, row::OUTPUT_SIDE, column::OUTPUT_SIDE]
            pixels[...] = tiles[row, column, :, : pixels.shape[1], : pixels.shape[2]]

    def compute_operand_gradient(self, x: np.ndarray, gy: np.ndarray) -> np.ndarray:
        tiles = _apply_transform(_OUTPUT_TRANSFORM, _gather_tiles(gy, OUTPUT_SIDE))
        return tiles.swapaxes(1, 2) @ _transform_input(x)

    def restore_filters(self, gradient: np.ndarray) -> np.ndarray:
        taps = gradient.reshape(len(gradient), -1).T @ _FILTER_TRANSFORM.astype(gradient.dtype)
        return taps.reshape(*gradient.shape[1:], FILTER_SIDE, FILTER_SIDE)
