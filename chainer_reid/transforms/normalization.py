"""Standardization of color channels."""

from __future__ import annotations

from collections.abc import Sequence

from chainer_reid._core.arrays import Array, get_array_module

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def normalize(
    images: Array, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD
) -> Array:
    """Standardize each channel: ``(images - mean) / std``.

    The defaults are ImageNet's statistics, which pretrained ResNets expect.

    Args:
        images: A NumPy or CuPy array of floats in [0, 1], (C, H, W) or (N, C, H, W).
        mean: Each channel's mean, (C,).
        std: Each channel's standard deviation, (C,).

    Returns:
        A new array of the same shape and dtype.

    Raises:
        ValueError: If ``images`` has an integer dtype, or another number of channels.

    >>> import numpy as np
    >>> normalize(np.ones((3, 1, 1), np.float32)).ravel().round(2)
    array([2.25, 2.43, 2.64], dtype=float32)
    """
    if images.dtype.kind != "f" or images.shape[-3:-2] != (len(mean),):
        raise ValueError(
            f"images must be floats in [0, 1] of shape (..., {len(mean)}, H, W), but they are "
            f"{images.dtype} of shape {images.shape}"
        )
    xp = get_array_module(images)
    offset, scale = xp.asarray([mean, std], images.dtype)[..., None, None]
    return (images - offset) / scale
