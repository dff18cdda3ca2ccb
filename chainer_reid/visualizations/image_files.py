"""From the image names of a split to files."""

from __future__ import annotations

import glob
import os
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from chainer_reid.io.image_paths import strip_directory


def _split_path(path: str) -> list[str]:
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]


class ImageFinder:
    """Finds images in the user's ``directory``, or else in the one that the input file stores.

    Args:
        directory: The directory to which the images have moved, or None.
        names: The image names of each side.
    """

    def __init__(
        self, directory: str | os.PathLike[str] | None, names: Sequence[np.ndarray]
    ) -> None:
        self._directory, self._names = directory, names

    def find_image(self, name: str, stored_directory: str | None) -> str | None:
        """Return the path of the image ``name``, or None if it is absent or ambiguous."""
        if "\0" in name:
            return None
        if not self._directory:
            return _find_contained_file(stored_directory, name) if stored_directory else None
        parts, relative_name = _split_path(name), strip_directory(name, stored_directory)
        min_length = 1 if relative_name == name else len(_split_path(relative_name))
        for length in range(len(parts), max(min_length, 1) - 1, -1):
            if ".." not in parts[-length:] and (
                path := _find_file(self._directory, parts[-length:])
            ):
                return None if self._is_ambiguous(parts, length) else path
        return None

    def _is_ambiguous(self, parts: list[str], length: int) -> bool:
        """Return whether the last ``length`` parts also end the path of another image."""
        others = map(_split_path, self._names_by_base_name.get(parts[-1], ()))
        return any(
            other[-length:] == parts[-length:]
            and any(a != b for a, b in zip(reversed(other), reversed(parts)))
            for other in others
        )

    @cached_property
    def _names_by_base_name(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for names in self._names:
            for name in names.tolist():
                groups.setdefault(name.replace("\\", "/").rpartition("/")[2], []).append(name)
        return groups


def _find_contained_file(directory: str, name: str) -> str | None:
    """The user did not choose ``directory``, so even a symbolic link must stay within it."""
    path = os.path.realpath(os.path.join(directory, name))
    is_contained = Path(path).is_relative_to(os.path.realpath(directory))
    return path if is_contained and os.path.isfile(path) else None


def _find_file(directory: str | os.PathLike[str], parts: list[str]) -> str | None:
    """Search ``directory``, and then its immediate subdirectories."""
    root, path = glob.escape(os.fspath(directory)), "/".join(parts)
    # Copying files between macOS and other systems can change their names' Unicode form.
    spellings = path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)
    for spelling in dict.fromkeys(spellings):
        for prefix in "", "*/":
            matches = glob.glob(f"{root}/{prefix}{glob.escape(spelling)}")
            if len(matches) == 1:
                return matches[0]
    return None
