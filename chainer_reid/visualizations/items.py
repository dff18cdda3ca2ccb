"""The labels and thumbnails of the items that a page shows."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chainer_reid._core.labels import as_labels
from chainer_reid.datasets.images import read_image
from chainer_reid.io.image_paths import strip_directory
from chainer_reid.io.labels import restore_spelling
from chainer_reid.io.split import Split
from chainer_reid.visualizations.image_files import ImageFinder

_THUMBNAIL_SIDE = 128


class Item(NamedTuple):
    row: int  #: in its file
    id: int | str | None
    name: str | None  #: relative to the split's image directory, if it has one
    thumbnail: np.ndarray | None


class ItemReader:
    """Describes a split's items. ``directory`` overrides the split's image directories."""

    def __init__(self, split: Split, directory: str | os.PathLike[str] | None) -> None:
        self._split = split
        self._ids, self._names = {}, {}
        for side in "query", "gallery":
            if (ids := getattr(split, f"{side}_ids")) is not None:
                self._ids[side] = as_labels("ids", ids)
            if (names := getattr(split, f"{side}_names")) is not None:
                self._names[side] = restore_spelling(names)
        self._finder = ImageFinder(directory, list(self._names.values()))

    def read_items(self, side: str, indices: Sequence[int]) -> list[Item]:
        """Return the items of one side, with the images that can be found."""
        side = side if self._split.has_gallery else "query"
        stored_directory = getattr(self._split, f"{side}_image_directory")
        items = []
        for index in indices:
            label = self._ids[side].item(index) if side in self._ids else None
            name = thumbnail = None
            if side in self._names:
                name = self._names[side].item(index)
                thumbnail = _read_thumbnail(self._finder.find_image(name, stored_directory))
                name = strip_directory(name, stored_directory)
            row = int(self._split.get_file_rows(side, np.array(index)))
            items.append(Item(row, label, name, thumbnail))
        return items


def _read_thumbnail(path: str | None) -> np.ndarray | None:
    if path is None:
        return None
    try:
        return read_image(path, max_side=_THUMBNAIL_SIDE).transpose(1, 2, 0)
    except (OSError, ValueError) as error:  # the scores do not depend on the image
        warnings.warn(f"the report omits an image: {error}", stacklevel=2)
        return None
