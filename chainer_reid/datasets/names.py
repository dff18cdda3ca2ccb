"""The id and camera in an image's name."""

from __future__ import annotations

import os
import re

#: Pillow cannot decode HEIF. Listing those files reports them as unreadable.
_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp"),
    *(".gif", ".pgm", ".ppm", ".avif", ".heic", ".heif"),
)

#: The last group is the camera, and the concatenation of the others is the id.
_PATTERNS = (
    # Market-1501, VeRi, DukeMTMC and CUHK03-NP
    re.compile(r"(-1|\d+)_c(\d+)(?:s\d+)?[_.]", re.IGNORECASE),
    re.compile(r"(\d+)_\d+_(\d+)_\d{4}[a-z]+_"),  # MSMT17
    re.compile(r"(?:00)?(-1|\d+)C(\d)T\d+F\d+\.", re.IGNORECASE),  # MARS, whose junk is 00-1
    # CUHK03 as torchreid extracts it: camera pair, id within the pair, view and shot
    re.compile(r"([1-5])_(\d{3})_([12])_\d{2}\.png$"),
)


def is_image_name(name: str) -> bool:
    """Return whether ``name`` has the suffix of an image file."""
    return name.lower().endswith(_IMAGE_SUFFIXES)


def match_name(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """Return the result of :func:`parse_name`, or None if the name has no labels."""
    name = re.split(r"[/\\]", os.fspath(path))[-1]
    for pattern in _PATTERNS:
        if match := pattern.match(name):
            *identity, camera = match.groups()
            return int("".join(identity)), int(camera)
    return None


def parse_name(path: str | os.PathLike[str]) -> tuple[int, int]:
    """Return the id and camera of an image named as in a public benchmark.

    The benchmarks are Market-1501, DukeMTMC, VeRi, MSMT17, CUHK03-NP and MARS.

    Args:
        path: A file name, or a path with either kind of separator.

    Returns:
        The tuple ``(id, camera)``.

    Raises:
        ValueError: If the name matches none of these patterns.

    >>> parse_name("query/0002_c1s1_000451_03.jpg"), parse_name("0002_c002_00030600_0.jpg")
    ((2, 1), (2, 2))
    >>> parse_name("0007/0007_008_14_0303morning_0019_2.jpg")
    (7, 14)
    >>> parse_name("0001_c2_6.png"), parse_name("2_017_1_03.png"), parse_name("0065C3T0002F016.jpg")
    ((1, 2), (2017, 1), (65, 3))
    """
    if labels := match_name(path):
        return labels
    raise ValueError(
        f"the name {os.fspath(path)!r} gives no id and camera; expected one like "
        "0002_c1s1_000451_03.jpg, 0002_c002_00030600_0.jpg or 0002_008_01_0303morning_0019_2.jpg"
    )
