"""Argument checks of the random transforms."""

from __future__ import annotations

import numpy as np


def check_image(image: np.ndarray) -> None:
    if image.ndim != 3 or image.dtype.kind != "f":
        raise ValueError(
            f"image must be floats in [0, 1] of shape (C, H, W), but it is {image.dtype} of shape "
            f"{image.shape}"
        )


def sample_event(random: np.random.Generator, probability: float) -> bool:
    if not 0 <= probability <= 1:
        raise ValueError(f"probability must be in [0, 1], not {probability!r}")
    return random.random() < probability
