"""Batches of images in channels-last memory order, and their division between threads.

Arrays keep Chainer's shape, (N, C, H, W), and only their strides change. A patch is then a few
contiguous runs, which NumPy copies quickly. Each thread gathers the patches of a few images and
multiplies them while they are in its cache.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from chainer_reid._core.partition import divide_up, round_up, split_by_count
from chainer_reid._core.threads import get_num_threads, map_parallel, single_threaded_blas

ResultT = TypeVar("ResultT")

#: Output pixels per matrix product: enough to amortize BLAS's packing of the weights.
_BLOCK_PIXELS = 2048


def to_channels_last(array: np.ndarray) -> np.ndarray:
    """Return a view, (N, H, W, C), of an array of shape (N, C, H, W)."""
    return array.transpose(0, 2, 3, 1)


def to_channels_first(array: np.ndarray) -> np.ndarray:
    """Return a view, (N, C, H, W), of an array of shape (N, H, W, C)."""
    return array.transpose(0, 3, 1, 2)


def map_image_blocks(function: Callable[[slice], ResultT], images: np.ndarray) -> list[ResultT]:
    """Call ``function`` in parallel on slices of a batch, (N, H, W, C)."""
    thread_count = get_num_threads()
    if len(images) == 1:  # BLAS divides the product between its own threads
        return [function(slice(1))]
    block_count = round_up(divide_up(images[..., 0].size, _BLOCK_PIXELS), thread_count)
    with single_threaded_blas:
        return map_parallel(function, split_by_count(len(images), block_count), thread_count)


def pad_images(images: np.ndarray, padding: int, value: float = 0, multiple: int = 1) -> np.ndarray:
    """Return a batch, (N, H, W, C), with ``padding`` pixels of ``value`` on each side.

    The bottom and the right side get more, as if H and W were rounded up to ``multiple``.
    """
    count, height, width, channel_count = images.shape
    padded_size = (round_up(length, multiple) + 2 * padding for length in (height, width))
    padded_shape = count, *padded_size, channel_count
    padded = np.full(padded_shape, value, images.dtype)
    padded[:, padding : padding + height, padding : padding + width] = images
    return padded


def get_windows(images: np.ndarray, size: int, stride: int) -> np.ndarray:
    """Return a writable view, (N, H', W', size, size, C), of a padded batch, (N, H, W, C)."""
    windows = sliding_window_view(images, (size, size), axis=(1, 2), writeable=True)
    return windows[:, ::stride, ::stride].transpose(0, 1, 2, 4, 5, 3)
