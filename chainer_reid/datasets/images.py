"""The image reader of the data sets and of the report."""

from __future__ import annotations

import os

import numpy as np
from PIL import Image, ImageOps

_MAX_UINT16 = 65535
_OVERSAMPLING = 2


def _decode_image(path: str | os.PathLike[str], min_side: int | None) -> Image.Image:
    """Return the upright image in mode ``'RGB'``, or in mode ``'F'`` with values in [0, 1]."""
    with Image.open(path) as file:
        if min_side is not None:  # JPEG decodes several times faster at a reduced size
            file.draft(None, (min_side * _OVERSAMPLING,) * 2)
        image = ImageOps.exif_transpose(file) or file
        # Pillow opens some 16-bit files in its 32-bit mode 'I'. convert() would clip them at 255.
        if image.mode.startswith("I;16") or (image.mode == "I" and file.format in ("PNG", "PPM")):
            return Image.fromarray(np.asarray(image, np.float32) / np.float32(_MAX_UINT16))
        if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
            background = Image.new("RGBA", image.size, "white")  # a transparent pixel has any color
            image = Image.alpha_composite(background, image.convert("RGBA"))
        if image.mode not in ("I", "F"):
            return image.convert("RGB")
        pixels = np.asarray(image, np.float32)
    if not 0 <= pixels.min() <= pixels.max() <= 1:
        raise ValueError(
            f"its signed or 32-bit values, from {pixels.min():g} to {pixels.max():g}, have no "
            "standard white level"
        )
    return Image.fromarray(pixels)


def read_image(
    path: str | os.PathLike[str], size: tuple[int, int] | None = None, max_side: int | None = None
) -> np.ndarray:
    """Read an image, apply its EXIF orientation, and scale its bit depth to [0, 1].

    Args:
        path: The image file.
        size: The (height, width) to resize to.
        max_side: The limit on height and width, to which a larger image is reduced in proportion.

    Returns:
        RGB values, float32, (3, height, width).

    Raises:
        ValueError: If the file is corrupt, or its pixel format has no defined range.
        OSError: If the file cannot be opened.
    """
    try:
        image = _decode_image(path, max(size) if size is not None else max_side)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        if getattr(error, "filename", None):  # an error of the file system, which names the file
            raise
        raise ValueError(
            f"cannot read the image {os.fspath(path)}: {error}; replace it with a valid 8-bit or "
            "16-bit image, or remove it"
        ) from error
    if size is not None:
        image = image.resize((size[1], size[0]), Image.Resampling.BILINEAR)
    if max_side is not None:
        image.thumbnail((max_side, max_side), Image.Resampling.BILINEAR)
    pixels = np.asarray(image, np.float32)
    return np.stack([pixels] * 3) if image.mode == "F" else pixels.transpose(2, 0, 1) / 255
