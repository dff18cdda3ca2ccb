"""Items that are the same image: repeated within one side, or on both sides."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np

from chainer_reid._core.labels import as_labels
from chainer_reid.io.field_names import LABEL_KINDS

_PATH = re.compile(r".*[/\\].*|.+\.[a-zA-Z][a-zA-Z0-9]{1,3}")
_ABSOLUTE_PATH = re.compile(r"([a-zA-Z]:)?/")
_PATH_FIELD_NAME = re.compile("path|file|im(g|age)", re.IGNORECASE)

#: Another batch changes an image's embedding by rounding. This is relative to the rows' spread.
_RELATIVE_TOLERANCE = 0.02
_SAMPLE_ROWS = 64


def normalize_paths(names: np.ndarray) -> list[str]:
    """Return one spelling for a path as different systems write it."""
    paths = as_labels("names", names).astype(str, copy=False).tolist()
    return [path.replace("\\", "/").removeprefix("./") for path in paths]


def strip_directory(path: str, directory: str | None) -> str:
    """Return ``path`` relative to ``directory`` if it starts with it, and otherwise unchanged."""
    if directory is None:
        return path
    prefix = directory.rstrip("/\\")
    return path[len(prefix) + 1 :] if path.startswith((f"{prefix}/", f"{prefix}\\")) else path


def are_paths(names: np.ndarray, field_name: str = "") -> bool:
    """Tell image paths from other names, such as people's, which repeat for other reasons."""
    return bool(_PATH_FIELD_NAME.search(field_name)) or all(map(_PATH.fullmatch, names.tolist()))


def _encode_images(
    paths: Sequence[list[str]], sides: Sequence[Mapping[str, np.ndarray]]
) -> list[np.ndarray]:
    """Return each side's int64 codes, which are equal where the path and every label are.

    Each side maps kinds to arrays. Labels count because a base name can occur in several
    directories, and one frame can show several people.
    """
    kinds = [
        k for k in LABEL_KINDS if k not in ("names", "keys") and all(k in side for side in sides)
    ]
    code_by_key: dict[tuple[object, ...], int] = {}
    codes = []
    for side_paths, side in zip(paths, sides):
        keys = zip(side_paths, *(side[kind].tolist() for kind in kinds))
        codes.append([code_by_key.setdefault(key, len(code_by_key)) for key in keys])
    return [np.array(side_codes, np.int64) for side_codes in codes]


def find_shared_images(
    query: Mapping[str, np.ndarray], gallery: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return both sides' codes, which are equal for one image, or None if they share no image."""
    names = [normalize_paths(side["names"]) for side in (query, gallery)]
    paths = _make_relative(*names), _make_relative(*reversed(names))
    if set(paths[0]).isdisjoint(paths[1]):
        return None
    query_keys, gallery_keys = _encode_images(paths, [query, gallery])
    return (query_keys, gallery_keys) if np.isin(query_keys, gallery_keys).any() else None


def _make_relative(paths: list[str], other_paths: list[str]) -> list[str]:
    """Replace each absolute path that ends with one of ``other_paths`` by that relative path."""
    # A base name alone can occur in the directories of both sides.
    relative_paths = {path for path in other_paths if "/" in path and path[0] != "/"}
    if not relative_paths:
        return paths

    def shorten(path: str) -> str:
        parts = path.split("/") if _ABSOLUTE_PATH.match(path) else []
        tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return next((tail for tail in tails if tail in relative_paths), path)

    return list(map(shorten, paths))


def find_repeated_rows(
    arrays: Mapping[str, np.ndarray], distances: np.ndarray | None
) -> tuple[np.ndarray, int]:
    """Return the rows that repeat an earlier image, and the count of those that only share a path.

    A row with other values is another item, such as a second detection in one frame.
    ``arrays["distances"]`` indexes the rows of ``distances``.
    """
    names = normalize_paths(arrays["names"])
    distinct_count = len(set(names))
    if distinct_count == len(names):
        return np.empty(0, np.int64), 0
    (codes,) = _encode_images([names], [arrays])
    first_rows = np.unique(codes, return_index=True)[1][codes]
    repeated = np.flatnonzero(first_rows != np.arange(len(codes)))
    matrix, indices = arrays.get("embeddings"), np.arange(len(codes))
    if distances is not None and "distances" in arrays:
        matrix, indices = distances, arrays["distances"]
    if matrix is not None:
        repeated = repeated[_are_close(matrix, indices[repeated], indices[first_rows[repeated]])]
    return repeated, max(len(names) - distinct_count - len(repeated), 0)


def _are_close(matrix: np.ndarray, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # the evaluation reports non-finite values
        sample = matrix[:: max(len(matrix) // _SAMPLE_ROWS, 1)].astype(np.float64)
        tolerance = _RELATIVE_TOLERANCE * np.linalg.norm(sample.std(axis=0))
        differences = (matrix[a].astype(np.float64) - matrix[b] for a, b in zip(rows, other_rows))
        return np.array([np.linalg.norm(x) <= tolerance for x in differences], bool)
