"""Random reflections, translations and affine warps."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from chainer_reid.transforms.checks import check_image, sample_event


def random_flip(
    image: np.ndarray, random: np.random.Generator, probability: float = 0.5
) -> np.ndarray:
    """Reflect an image horizontally.

    Args:
        image: (C, H, W).
        random: The source of randomness.
        probability: The probability of the reflection.

    Returns:
        ``image``, or a reflected view of it.

    Raises:
        ValueError: If ``image`` has another form, or ``probability`` is outside [0, 1].

    >>> random_flip(np.array([[[0.0, 1.0]]]), np.random.default_rng(0), probability=1)
    array([[[1., 0.]]])
    """
    check_image(image)
    return image[..., ::-1] if sample_event(random, probability) else image


def random_crop(image: np.ndarray, random: np.random.Generator, padding: int = 10) -> np.ndarray:
    """Pad an image with zeros, and crop its original size at a uniformly random position.

    Args:
        image: (C, H, W).
        random: The source of randomness.
        padding: The number of pixels on each side, which is the largest translation.

    Returns:
        (C, H, W).

    Raises:
        ValueError: If ``image`` has another form, or ``padding`` is negative.

    >>> random_crop(np.ones((1, 2, 3)), np.random.default_rng(0), padding=1)
    array([[[1., 1., 1.],
            [0., 0., 0.]]])
    """
    check_image(image)
    if padding < 0:
        raise ValueError(f"padding must not be negative, but it is {padding}")
    top, left = random.integers(2 * padding + 1, size=2)
    padded = np.pad(image, [(0, 0), (padding, padding), (padding, padding)])
    return padded[:, top : top + image.shape[1], left : left + image.shape[2]]


def random_affine(
    image: np.ndarray, random: np.random.Generator, warp: float = 0.1, shift: float = 0.05
) -> np.ndarray:
    """Rotate, scale, shear and translate an image about its center.

    The output at ``p`` is the input at ``(I + warp * A) p + shift * (H, W) * b``, where ``A``
    and ``b`` are standard normal. Interpolation is bilinear, and the border pixels are repeated.

    Args:
        image: (C, H, W).
        random: The source of randomness.
        warp: The standard deviation of the matrix's entries.
        shift: The standard deviation of the translation, as a fraction of the image's size.

    Returns:
        (C, H, W).

    Raises:
        ValueError: If ``image`` has another form, or ``warp`` or ``shift`` is negative.

    >>> random_affine(np.ones((3, 8, 4), np.float32), np.random.default_rng(0)).shape
    (3, 8, 4)
    """
    check_image(image)
    if not (warp >= 0 and shift >= 0):
        raise ValueError(f"warp and shift must not be negative, but they are {warp} and {shift}")
    size = np.array(image.shape[1:])
    center, matrix = (size - 1) / 2, random.normal(np.eye(2), warp)
    offset = random.normal(center, shift * size) - matrix @ center
    channels = image.astype(np.promote_types(image.dtype, np.float32))  # SciPy has no float16
    warped = [
        ndimage.affine_transform(x, matrix, offset, order=1, mode="nearest") for x in channels
    ]
    return np.array(warped, image.dtype)
