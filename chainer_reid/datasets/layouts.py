"""Finding the images below a directory, and the labels that their paths give."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Optional

import numpy as np

from chainer_reid.datasets.names import is_image_name, match_name, parse_name

#: Ids and cameras, each (N,) or None.
Labels = tuple[Optional[np.ndarray], Optional[np.ndarray]]

#: The levels of directories that make up an image's id.
_ID_LEVELS = {
    "directories": slice(None),
    "first-directory": slice(1),
    "last-directory": slice(-1, None),
}
LAYOUTS = ("names", *_ID_LEVELS, "unlabeled")

#: These identify a run directory, which may be below the images and contains a PNG plot.
_RUN_FILES = {"config.json", "best.npz"}
_CAMERA_DIRECTORY = re.compile(r"cam(?:era)?([-_ ]?\d+|[-_ ][a-z])", re.IGNORECASE)
_SUBSET_DIRECTORIES = {
    "train": (
        "train",
        "training",
        "bounding_box_train",
        "image_train",
        "bbox_train",
        "mask_train_v2",
    ),
    "query": ("query", "queries", "probe", "image_query"),
    "gallery": ("gallery", "bounding_box_test", "image_test", "bbox_test", "mask_test_v2", "test"),
    "validation": ("val", "valid", "validation"),
}


def find_subsets(directory: Path) -> dict[str, Path]:
    """Return the subdirectories by their roles, or nothing if ``directory`` is one set."""
    children = {
        path.name.lower(): path
        for path in directory.iterdir()
        if path.is_dir() and not path.name.startswith((".", "__MACOSX"))
    }
    if len(children) == 1 and not (child := next(iter(children.values()))).is_symlink():
        return find_subsets(child)  # an archive's top directory
    subsets = {
        role: children[name]
        for role, names in _SUBSET_DIRECTORIES.items()
        for name in reversed(names)
        if name in children
    }
    # Identities may be named "train", "val" or "test" too, but then others outnumber them.
    has_train = "train" in subsets and 2 * len(subsets) >= len(children)
    return subsets if len(subsets) > 1 and (has_train or "query" in subsets) else {}


def list_images(
    directory: Path, is_recursive: bool, ancestors: Sequence[Path] = ()
) -> Iterator[str]:
    """Yield the images' paths, relative to ``directory``, in sorted order and with ``/``."""
    ancestors = [*ancestors, directory.resolve()]
    with os.scandir(directory) as scan:
        entries = {
            entry.name: entry for entry in scan if not entry.name.startswith((".", "@eaDir"))
        }
    for name in () if entries.keys() >= _RUN_FILES and len(ancestors) > 1 else sorted(entries):
        if not entries[name].is_dir():
            yield from [name] * is_image_name(name)
        elif is_recursive and (directory / name).resolve() not in ancestors:  # a link's cycle
            yield from (f"{name}/{path}" for path in list_images(directory / name, True, ancestors))


def parse_labels(directory: Path, paths: list[str], layout: str | None) -> Labels:
    """Return the labels of the output of :func:`list_images`. None detects the layout."""
    layout = layout or _detect_layout(directory, paths)
    if layout == "names":
        ids, cams = np.array(list(map(parse_name, paths))).T.copy()
        return ids, cams
    return _parse_directories(directory, paths, layout) if layout in _ID_LEVELS else (None, None)


def _split_directories(path: str) -> tuple[list[str], str | None]:
    """Return the identity's directories, and the camera that another directory may name."""
    parts = path.split("/")[:-1]
    cameras = list(filter(_CAMERA_DIRECTORY.fullmatch, parts))
    return [part for part in parts if part not in cameras], cameras[0] if cameras else None


def _parse_directories(directory: Path, paths: list[str], layout: str) -> Labels:
    levels, cams = zip(*map(_split_directories, paths))
    for path, names, camera in zip(paths, levels, cams):
        has_same_depth = layout != "directories" or path.count("/") == paths[0].count("/")
        if not (names and has_same_depth and bool(camera) == bool(cams[0])):
            raise ValueError(
                f"{directory} is not one directory per identity, with all images at one depth: it "
                f"has {' and '.join(dict.fromkeys([paths[0], path]))}"
            )
    # A directory above all identities is no part of their ids.
    start = 0
    while all(start + 1 < len(names) and names[start] == levels[0][start] for names in levels):
        start += 1
    ids = ["/".join(names[start:][_ID_LEVELS[layout]]) for names in levels]
    return np.array(ids), np.array(cams) if cams[0] else None


def _check_one_level_branches(directory: Path, groups: list[str]) -> None:
    """``day1/ann`` and ``day2/ann`` may be one identity, and so may ``ann/a`` and ``ann/b``."""
    name_counts = [len(set(names)) for names in zip(*(group.split("/") for group in groups))]
    if any(1 < count < len(groups) for count in name_counts):
        raise ValueError(
            f"{directory} has nested directories, such as {groups[0]} and {groups[-1]}; pass the "
            "layout (--layout) that gives an image's identity: 'directories' for its whole path, "
            "'first-directory', 'last-directory' or 'unlabeled'"
        )


def _detect_layout(directory: Path, paths: list[str]) -> str:
    labels = list(map(match_name, paths))
    groups = ["/".join(_split_directories(path)[0]) for path in paths]
    has_directories = all(groups) and len({path.count("/") for path in paths}) == 1
    if has_directories and not all(labels):
        _check_one_level_branches(directory, sorted(set(groups)))
        return "directories"
    if not any(labels):
        return "unlabeled"
    if not all(labels):
        raise ValueError(
            f"in {directory}, the name {paths[labels.index(None)]!r} gives no id and camera, but "
            "others do; move that image, or pass layout='unlabeled' (--layout unlabeled)"
        )
    group_count = len(set(groups))
    pair_count = len({(group, label[0]) for group, label in zip(groups, labels) if label})
    id_count = len({label[0] for label in labels if label})
    if has_directories and group_count > 1 and not group_count == pair_count == id_count:
        raise ValueError(
            f"in {directory}, the file names and the directories give different identities; pass "
            "layout='names' or 'directories' (--layout)"
        )
    return "names"
