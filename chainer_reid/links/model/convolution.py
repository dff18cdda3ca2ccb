"""Convolution on the CPU, with zero padding of half the filter's size."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import chainer
import chainer.functions as F
import numpy as np

from chainer_reid._core.arrays import Array
from chainer_reid._core.threads import get_num_threads, single_threaded_blas
from chainer_reid.functions.fused_node import Arrays, FusedNode
from chainer_reid.links.model import winograd
from chainer_reid.links.model.blocks import (
    get_windows,
    map_image_blocks,
    pad_images,
    to_channels_first,
    to_channels_last,
)
from chainer_reid.links.model.patch_product import PatchProduct

#: With fewer pixels per thread, transforming the filters costs more than it saves.
_MIN_WINOGRAD_PIXELS = 512


def _select_algorithm(
    x: np.ndarray, size: int, stride: int
) -> PatchProduct | winograd.WinogradProduct:
    is_supported = (size, stride) == (winograd.FILTER_SIDE, 1) and x.dtype != np.float16
    fills_tiles = min(x.shape[1:3]) >= winograd.OUTPUT_SIDE
    if is_supported and fills_tiles and x[..., 0].size >= _MIN_WINOGRAD_PIXELS * get_num_threads():
        return winograd.WinogradProduct()
    return PatchProduct(size, stride)


def convolve(
    x: np.ndarray,
    weights: np.ndarray,
    stride: int,
    finish_block: Callable[[np.ndarray, slice], None] | None = None,
) -> np.ndarray:
    """Convolve a batch.

    Args:
        x: The images, (N, H, W, C).
        weights: The filters, (O, C, size, size), with an odd size.
        stride: The step between patches.
        finish_block: Modifies each output block in place. It also gets the block's slice of ``x``.

    Returns:
        (N, ceil(H / stride), ceil(W / stride), O).
    """
    algorithm = _select_algorithm(x, weights.shape[2], stride)
    with single_threaded_blas:  # its idle threads would spin during the blocks
        operand = algorithm.prepare_filters(weights)
    y = np.empty((*x[:, ::stride, ::stride].shape[:3], len(weights)), x.dtype)

    def convolve_block(block: slice) -> None:
        algorithm.convolve(x[block], operand, y[block])
        if finish_block is not None:
            finish_block(y[block], block)

    map_image_blocks(convolve_block, y)
    return y


def _compute_input_gradient(
    shape: tuple[int, ...], weights: np.ndarray, stride: int, gy: np.ndarray
) -> np.ndarray:
    if stride == 1:
        return convolve(gy, weights[..., ::-1, ::-1].swapaxes(0, 1), stride)
    size, padding = weights.shape[2], weights.shape[2] // 2
    matrix = PatchProduct(size, stride).prepare_filters(weights).T
    gx = pad_images(np.zeros(shape, gy.dtype), padding)

    def scatter_block(block: slice) -> None:
        windows = get_windows(gx[block], size, stride)
        patches = (gy[block].reshape(-1, len(weights)) @ matrix).reshape(windows.shape)
        for row, column in np.ndindex(size, size):
            windows[..., row, column, :] += patches[..., row, column, :]

    map_image_blocks(scatter_block, gy)
    return gx[:, padding : padding + shape[1], padding : padding + shape[2]]


def _compute_weight_gradient(x: np.ndarray, size: int, stride: int, gy: np.ndarray) -> np.ndarray:
    algorithm = _select_algorithm(x, size, stride)
    total, *others = map_image_blocks(
        lambda block: algorithm.compute_operand_gradient(x[block], gy[block]), gy
    )
    for other in others:
        total += other
    with single_threaded_blas:
        return np.ascontiguousarray(algorithm.restore_filters(total))


class ChannelsLastConvolution(FusedNode):
    """``F.convolution_2d(x, W, stride=stride, pad=size // 2)`` for NumPy arrays."""

    def __init__(self, stride: int) -> None:
        self.stride = stride

    def compute_outputs(self, *inputs: np.ndarray) -> Arrays:
        return (to_channels_first(convolve(to_channels_last(inputs[0]), inputs[1], self.stride)),)

    def compute_gradients(self, inputs: Arrays, output_gradients: Sequence[Array]) -> Arrays:
        x, weights = to_channels_last(inputs[0]), inputs[1]
        gx, gy = None, to_channels_last(output_gradients[0])
        if self.inputs[0].requires_grad:  # the first layer's would cost more than its forward pass
            gx = to_channels_first(_compute_input_gradient(x.shape, weights, self.stride, gy))
        return gx, _compute_weight_gradient(x, weights.shape[2], self.stride, gy)

    def build_reference_graph(self, *inputs: chainer.Variable) -> tuple[chainer.Variable, ...]:
        return (F.convolution_2d(*inputs, stride=self.stride, pad=inputs[1].shape[2] // 2),)
