"""Max pooling on the CPU, in channels-last memory order."""

from __future__ import annotations

from collections.abc import Sequence

import chainer
import chainer.functions as F
import numpy as np

from chainer_reid._core.arrays import Array
from chainer_reid.functions.fused_node import Arrays, FusedNode
from chainer_reid.links.model.blocks import (
    get_windows,
    map_image_blocks,
    pad_images,
    to_channels_first,
    to_channels_last,
)

_SIZE, _STRIDE, _PADDING = 3, 2, 1


def _list_window_elements(padded: np.ndarray) -> list[np.ndarray]:
    windows = get_windows(padded, _SIZE, _STRIDE)
    return [windows[..., row, column, :] for row, column in np.ndindex(_SIZE, _SIZE)]


def apply_max_pooling(x: chainer.Variable) -> chainer.Variable:
    """Return the maxima of 3 x 3 windows with stride 2, computed by Chainer on any device."""
    return F.max_pooling_2d(x, _SIZE, _STRIDE, _PADDING, cover_all=False)


class ChannelsLastMaxPooling(FusedNode):
    """:func:`apply_max_pooling` for NumPy arrays."""

    def compute_outputs(self, *inputs: np.ndarray) -> Arrays:
        x = to_channels_last(inputs[0])
        y = self._maxima = np.full(x[:, ::_STRIDE, ::_STRIDE].shape, -np.inf, x.dtype)

        def pool_block(block: slice) -> None:
            for values in _list_window_elements(pad_images(x[block], _PADDING, -np.inf)):
                np.maximum(y[block], values, out=y[block])

        map_image_blocks(pool_block, y)
        return (to_channels_first(y),)

    def compute_gradients(self, inputs: Arrays, output_gradients: Sequence[Array]) -> Arrays:
        x, gy = to_channels_last(inputs[0]), to_channels_last(output_gradients[0])
        gx = pad_images(np.zeros_like(x), _PADDING)

        def scatter_block(block: slice) -> None:
            remaining = gy[block].copy()  # of tied maxima, the first gets the gradient
            elements = _list_window_elements(pad_images(x[block], _PADDING, -np.inf))
            for values, gradient in zip(elements, _list_window_elements(gx[block])):
                assigned = remaining * (values == self._maxima[block])
                gradient += assigned
                remaining -= assigned

        map_image_blocks(scatter_block, gy)
        return (to_channels_first(gx[:, _PADDING:-_PADDING, _PADDING:-_PADDING]),)

    def build_reference_graph(self, *inputs: chainer.Variable) -> tuple[chainer.Variable, ...]:
        return (apply_max_pooling(inputs[0]),)
