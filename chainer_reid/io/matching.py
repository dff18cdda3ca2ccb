"""Matching rows and columns that are named in two files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np

from chainer_reid.io.errors import FileError, format_keys
from chainer_reid.io.fields import Field
from chainer_reid.io.image_paths import are_paths, normalize_paths

_MAX_LISTED_NAMES = 3


class NameMismatchError(ValueError):
    """A name is in only one of two lists."""


def _iterate_spellings(paths: list[str]) -> Iterator[list[str]]:
    """Yield ever shorter forms: a file may omit the root directory of a path, or its suffix."""
    yield paths
    root_length = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071
    yield [path[root_length:] for path in paths]
    for depth in 4, 3, 2, 1:
        yield ["/".join(path.split("/")[-depth:]) for path in paths]
    stems = [PurePosixPath(path).stem for path in paths]
    yield [re.sub(r"^0+(?=\d+$)", "", stem) for stem in stems]
    yield [stem.casefold() for stem in stems]


def match_names(reference: np.ndarray, names: np.ndarray) -> np.ndarray | None:
    """Return the index in ``names`` of each name in ``reference``.

    Returns None if the two lists name different things, such as images and people.

    Raises:
        NameMismatchError: If only one of the lists has some name.
    """
    if np.array_equal(reference, names):
        return np.arange(len(names))
    first, second = normalize_paths(reference), normalize_paths(names)
    is_suffix = all(a.endswith(b) or b.endswith(a) for a, b in zip(first, second))
    distinct_counts = {len(set(first)), len(set(second))}
    for first_keys, second_keys in zip(_iterate_spellings(first), _iterate_spellings(second)):
        keys = set(first_keys)
        if keys == set(second_keys) and distinct_counts == {len(keys)}:
            return _find_indices(first_keys, second_keys)
        if first_keys == second_keys and is_suffix:
            return np.arange(len(names))
    if set(first_keys).isdisjoint(second_keys) and not (are_paths(reference) and are_paths(names)):
        return None
    if set(first).isdisjoint(second) and set(first_keys) != set(second_keys):
        first, second = first_keys, second_keys
    unmatched = sorted(set(first) ^ set(second))
    examples = format_keys(unmatched[:_MAX_LISTED_NAMES])
    raise NameMismatchError(f"{len(unmatched)} names are in only one of them, such as {examples}")


def _find_indices(reference: Sequence[str], names: Sequence[str]) -> np.ndarray:
    if reference == names:
        return np.arange(len(names))
    index_by_name = {name: index for index, name in reversed(list(enumerate(names)))}
    return np.array([index_by_name[name] for name in reference])


def match_dimensions(query: Field, gallery: Field) -> np.ndarray | None:
    """Return the gallery's column for each of the query's, or None to keep their order."""
    first, second = query.column_names, gallery.column_names
    if not (first and second) or first == second:
        return None
    # One model's f0, f1, ... may have been saved as 0, 1, ... in the other file.
    numbers = [tuple(re.sub(r"\D", "", name) for name in names) for names in (first, second)]
    for reference, names in [(first, second), *([numbers] * set(first).isdisjoint(second))]:
        if sorted(reference) == sorted(names) and len(set(names)) == len(names):
            return _find_indices(reference, names)
    unmatched = sorted(set(first) ^ set(second)) or list(first)
    raise FileError(
        gallery.path,
        f"its dimensions cannot be joined by name with those of {query.path}: see "
        f"{format_keys(unmatched[:_MAX_LISTED_NAMES])}; pass --ignore-field NAME to leave one "
        "out, or --field 'embeddings=*' to join them by position",
    )
