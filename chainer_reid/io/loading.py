"""The entry point for reading a split from files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Union

from chainer_reid.io.assembly import build_split
from chainer_reid.io.directories import check_distinct_roles, list_directory
from chainer_reid.io.field_names import DISTANCES, NO_ROLE, Role, parse_field_name
from chainer_reid.io.formats.tensorboard import find_projector_files
from chainer_reid.io.roles import FileContents, read_contents
from chainer_reid.io.selection import FieldNames, FieldSelection
from chainer_reid.io.split import Split

File = Union[str, "os.PathLike[str]", None]


def load(
    file: File = None,
    *,
    query: File = None,
    gallery: File = None,
    distances: File = None,
    query_ids: File = None,
    gallery_ids: File = None,
    query_cams: File = None,
    gallery_cams: File = None,
    query_clothes: File = None,
    gallery_clothes: File = None,
    train_ids: File = None,
    fields: Mapping[str, FieldNames] | None = None,
    ignore_fields: FieldNames = (),
) -> Split:
    """Read a split from files of arrays or tables. No code in a file is run.

    ``docs/files.md`` lists the formats, the keys, the rules for tables, and the size limits.

    Args:
        file: One file with everything, such as ``pytorch_result.mat``, or a directory of files
            that are named for their roles.
        query: A file of embeddings, (N, D), with any labels that it has. This and the following
            files replace what ``file`` has.
        gallery: The same for the gallery, (M, D).
        distances: A file with a matrix of distances, (N, M).
        query_ids: A file of N labels, or of N image names, which give the cameras too.
        gallery_ids: The same for the gallery's M items.
        query_cams: A file of N cameras.
        gallery_cams: A file of M cameras.
        query_clothes: A file of N labels, which selects the clothes-changing protocol.
        gallery_clothes: The same for the gallery's M items.
        train_ids: A file with the training set's labels, for :func:`check_split`.
        fields: The key or column of each role whose name is not recognized, such as
            ``{"query_cams": "view", "gallery": "arr_0"}``. It is the option ``--field``.
        ignore_fields: Keys or columns to leave unused. It is the option ``--ignore-field``.

    Returns:
        A :class:`Split`, whose rows are joined by name where two files name them. Its ``usage``
        states the role of every key, column and skipped row. An ``.npy`` file and a large
        uncompressed array of an ``.npz`` file are memory-mapped, so do not overwrite them while
        the split is in use.

    Raises:
        ValueError: If a file is invalid or ambiguous, if an unused field could change the score,
            or if a name in ``fields`` or ``ignore_fields`` matches nothing.
        OSError: If a file cannot be opened.

    >>> import numpy as np
    >>> np.savez("split.npz", [[0], [1], [5]], query_ids=["07", "7", "8"])
    >>> load("split.npz", fields={"query": "arr_0"}).evaluate().mAP
    1.0
    """
    selection = FieldSelection(fields, ignore_fields)
    paths = {
        "file": file,
        "query": query,
        "gallery": gallery,
        "distances": distances,
        "query_ids": query_ids,
        "gallery_ids": gallery_ids,
        "query_cams": query_cams,
        "gallery_cams": gallery_cams,
        "query_clothes": query_clothes,
        "gallery_clothes": gallery_clothes,
        "train_ids": train_ids,
    }
    files = read_files(paths, selection)
    selection.check_all_matched()
    return build_split(files)


def read_files(paths: Mapping[str, File], selection: FieldSelection) -> list[FileContents]:
    """Parse the files, given by the parameter names of :func:`load`, and assign their roles."""
    path_by_role = {
        Role(role.side, role.kind or "embeddings"): Path(path)
        for name, path in paths.items()
        if name != "file" and path is not None and (role := parse_field_name(name))
    }
    files, main_path = [], paths.get("file")
    path_by_role = _add_projector_labels(path_by_role, main_path)
    replaced_roles = set(path_by_role)
    if any(kind == "embeddings" for _, kind in path_by_role):
        replaced_roles.add(DISTANCES)  # or they would be scored instead of the embeddings
    if main_path is not None and Path(main_path).is_dir():
        directory, members = list_directory(Path(main_path), selection, replaced_roles)
        files = [directory, *(read_contents(path, role, selection) for path, role in members)]
        check_distinct_roles(directory.path, files)
    elif main_path is not None:
        files = [read_contents(Path(main_path), NO_ROLE, selection)]
    for contents in files if DISTANCES in replaced_roles else ():
        contents.field_by_role.pop(DISTANCES, None)
    return files + [read_contents(path, role, selection) for role, path in path_by_role.items()]


def _add_projector_labels(path_by_role: dict[Role, Path], main_path: File) -> dict[Role, Path]:
    """Give each ``tensors.tsv`` its ``metadata.tsv``, unless an option gives that side's ids."""
    result = dict(path_by_role)
    for side in "query", "gallery":
        role = Role(side, "embeddings")
        path = path_by_role.get(role)
        if path is None and side == "query" and main_path and Path(main_path).is_file():
            path = Path(main_path)
        if path and (files := find_projector_files(path)):
            result |= {role: files[0]} if role in result else {}
            result.setdefault(Role(side, "ids"), files[1])
    return result
