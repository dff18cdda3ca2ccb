"""Data sets of images from a table, and from the subsets of a benchmark's directory."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from chainer_reid._core.validation import check_choice
from chainer_reid.datasets import ReIDDataset, read_folder, read_msmt17_list
from chainer_reid.datasets.layouts import find_subsets
from chainer_reid.datasets.names import is_image_name
from chainer_reid.io.assembly import build_split
from chainer_reid.io.errors import FileError
from chainer_reid.io.loading import read_files
from chainer_reid.io.parts import read_part
from chainer_reid.io.selection import FieldNames, FieldSelection

_SIDES = ("query", "gallery")


def _read_table(path: Path, selection: FieldSelection) -> tuple[ReIDDataset, dict[str, np.ndarray]]:
    """Return all rows, and the mask of each subset if the table has a split column."""
    files = read_files({"file": path}, selection)
    selection.check_all_matched()
    split = build_split(files)  # rejects an unused column that may hold cameras or junk flags
    if split.query_names is None or (split.query_ids is None and len(files[0].fields) > 1):
        raise FileError(
            path,
            f"needs the columns path, id and optionally camera, but the input has {split.found}; "
            "add that header, or pass --field names=NAME --field ids=NAME",
        )
    part = read_part(files[0], "query", None, None)
    paths = [str(path.parent / name.replace("\\", "/")) for name in part.arrays["names"].tolist()]
    dataset = ReIDDataset(np.array(paths, object), part.arrays.get("ids"), part.arrays.get("cams"))
    return dataset, part.subsets._asdict() if part.subsets else {}


def read_image_table(
    path: str | os.PathLike[str],
    size: tuple[int, int] | None = None,
    *,
    subset: str | None = None,
    fields: Mapping[str, FieldNames] | None = None,
    ignore_fields: FieldNames = (),
) -> ReIDDataset:
    """Read a table with the columns ``path``, ``id`` and optionally ``camera``.

    The formats and the other spellings of these names are those of :func:`load`. Relative paths
    start at the table's directory.

    Args:
        path: The table, such as a CSV file.
        size: The (height, width) to resize the images to.
        subset: For a table with a split column, ``'train'``, ``'query'`` or ``'gallery'``.
        fields: The column of each role whose name is not recognized: ``names`` (the paths),
            ``ids`` or ``cams``.
        ignore_fields: Columns to leave unused.

    Returns:
        The data set, in the order of the table.

    Raises:
        ValueError: If the table is invalid or ambiguous, or ``subset`` does not fit it.
        OSError: If it cannot be opened.

    >>> _ = Path("labels.csv").write_text("path,id,camera\\na.jpg,ann,1\\nb.jpg,bob,2")
    >>> read_image_table("labels.csv").ids.tolist()
    ['ann', 'bob']
    """
    dataset, masks = _read_table(Path(path), FieldSelection(fields, ignore_fields))
    if masks:
        check_choice(f"{path} has a split column, so subset", subset, masks)
        dataset = dataset.subset(masks[str(subset)])
    elif subset is not None:
        raise ValueError(f"{path} has no split column, so subset must be None, not {subset!r}")
    return ReIDDataset(dataset.paths, dataset.ids, dataset.cams, size)


def _find_table(path: Path, layout: str | None) -> Path | None:
    if not path.is_dir():
        if layout is not None:
            raise FileError(path, "is not a directory, so it takes no --layout")
        return path
    return path / "labels.csv" if layout is None and (path / "labels.csv").exists() else None


def _make_subset_error(path: Path, subsets: dict[str, Path], role: str) -> FileError:
    names = ", ".join(subset.name for subset in subsets.values())
    return FileError(path, f"has the subsets {names}, but no {role} set; pass one subdirectory")


def read_training_set(path: Path, layout: str | None, selection: FieldSelection) -> ReIDDataset:
    """Read a table or a directory. Of one with subsets, only the training images."""
    if table := _find_table(path, layout):
        dataset, masks = _read_table(table, selection)
        if masks and not masks["train"].any():
            raise FileError(table, "has a split column, but no training rows")
        return dataset.subset(masks["train"]) if masks else dataset
    selection.check_all_matched()
    return _read_labeled_subset(path, "train", layout)


def _read_labeled_subset(path: Path, role: str, layout: str | None) -> ReIDDataset:
    subsets = find_subsets(path)
    if subsets and role not in subsets:
        raise _make_subset_error(path, subsets, role)
    directory = subsets.get(role, path)
    dataset = read_folder(directory, layout=layout)
    # Without labels, that layout's error names the image that does not fit.
    return read_folder(directory, layout="directories") if dataset.ids is None else dataset


def read_validation_set(path: Path, layout: str | None, selection: FieldSelection) -> ReIDDataset:
    """Read a table without a split column, or a directory. Of one with subsets, that named so."""
    if not (table := _find_table(path, layout)):
        return _read_labeled_subset(path, "validation", layout)
    dataset, masks = _read_table(table, selection)
    if masks or dataset.ids is None:
        raise FileError(table, "must have ids and no split column, to be the --validation set")
    return dataset


def read_test_sets(path: Path, layout: str | None, selection: FieldSelection) -> list[ReIDDataset]:
    """Read a table or a directory. Of one with subsets, the queries and gallery or held-out set."""
    if is_image_name(path.name) and not path.is_dir():
        return [ReIDDataset(np.array([str(path)], object))]
    if table := _find_table(path, layout):
        dataset, masks = _read_table(table, selection)
        if not masks:
            return [dataset]
        sides = _SIDES[:1] if np.array_equal(masks["query"], masks["gallery"]) else _SIDES
        return [dataset.subset(masks[side]) for side in sides]
    selection.check_all_matched()
    if (path / "list_query.txt").exists():  # MSMT17, whose second version has masked faces
        directory = path / ("mask_test_v2" if (path / "mask_test_v2").exists() else "test")
        return [read_msmt17_list(path / f"list_{side}.txt", directory) for side in _SIDES]
    subsets = find_subsets(path)
    if "query" in subsets and "gallery" not in subsets:
        raise _make_subset_error(path, subsets, "gallery")
    directories = [subsets[side] for side in _SIDES if side in subsets]
    return [read_folder(x, layout=layout) for x in directories or [subsets.get("validation", path)]]
