"""Simulated occlusion."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from chainer_reid.transforms.checks import check_image, sample_event
from chainer_reid.transforms.normalization import IMAGENET_MEAN

_AREA_RANGE = (0.02, 0.4)
_MIN_ASPECT_RATIO = 0.3
_MAX_ATTEMPTS = 100


def random_erasing(
    image: np.ndarray,
    random: np.random.Generator,
    probability: float = 0.5,
    fill: float | Sequence[float] | None = None,
) -> np.ndarray:
    """Fill a random rectangle with one color.

    The rectangle covers 2% to 40% of the image, and its aspect ratio is between 0.3 and 3.3, as in
    Zhong et al., "Random Erasing Data Augmentation" (AAAI 2020).

    Args:
        image: (C, H, W).
        random: The source of randomness.
        probability: The probability that a rectangle is erased.
        fill: One value, or one per channel. The default is ImageNet's mean color for 3 channels,
            and otherwise its gray level. Pass 0 for an image that is already normalized.

    Returns:
        ``image``, or a copy with the rectangle.

    Raises:
        ValueError: If ``image`` has another form, or ``probability`` is outside [0, 1].

    >>> erased = random_erasing(np.ones((1, 20, 10)), np.random.default_rng(0), 1, fill=0)
    >>> int((erased == 0).sum())
    24
    """
    check_image(image)
    if fill is None:
        fill = IMAGENET_MEAN if len(image) == 3 else sum(IMAGENET_MEAN) / 3
    size = np.array(image.shape[1:])
    for _ in range(_MAX_ATTEMPTS if sample_event(random, probability) else 0):
        area = random.uniform(*_AREA_RANGE) * size.prod()
        ratio = random.uniform(_MIN_ASPECT_RATIO, 1 / _MIN_ASPECT_RATIO)
        extent = np.sqrt([area * ratio, area / ratio]).round().astype(int)
        if (extent < size).all():
            top, left = random.integers(size - extent + 1)
            erased = image.copy()
            erased[:, top : top + extent[0], left : left + extent[1]] = np.reshape(fill, (-1, 1, 1))
            return erased
    return image
