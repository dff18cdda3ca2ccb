"""Building a split from the contents of its files."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_reid.io.errors import FileError, format_keys
from chainer_reid.io.field_names import DISTANCES, LABEL_KINDS, SIDES
from chainer_reid.io.image_paths import find_shared_images
from chainer_reid.io.joining import Side, join_parts
from chainer_reid.io.label_checks import check_comparable_labels
from chainer_reid.io.labels import unify_label_types
from chainer_reid.io.matching import NameMismatchError, match_dimensions, match_names
from chainer_reid.io.parts import Part, check_expected_role, read_distances, read_part, take_rows
from chainer_reid.io.roles import FileContents
from chainer_reid.io.split import Split
from chainer_reid.io.unused import check_unused_fields
from chainer_reid.io.usage import list_usage


def build_split(
    files: Sequence[FileContents], ignore_label: str | None = None, needs_labels: bool = True
) -> Split:
    """Join ``files``, of which a later one replaces the fields of an earlier one.

    Args:
        files: The contents of each input.
        ignore_label: A string that is valid among numeric labels.
        needs_labels: False if labels cannot affect the caller's result, as in a search.
    """
    matrix_file = next((file for file in reversed(files) if DISTANCES in file.field_by_role), None)
    matrix = None
    if matrix_file:
        matrix = read_distances(matrix_file.field_by_role[DISTANCES])
    parts: dict[str, list[Part]] = {side: [] for side in SIDES}
    for file in files:
        counts = (
            dict(zip(SIDES, matrix.shape)) if matrix is not None and file is matrix_file else {}
        )
        file_parts = {side: read_part(file, side, counts.get(side), ignore_label) for side in SIDES}
        check_expected_role(file, file_parts)
        for side, part in file_parts.items():
            if part.arrays:
                parts[side].append(part)
    sides = _join_sides(parts, matrix)
    arrays: dict[str, Any] = _collect_matrices(sides, matrix)
    for kind in LABEL_KINDS:
        arrays |= _unify_labels(sides, kind, needs_labels)
    directories = _read_image_directories(files, sides)
    row_counts = {part.row_count for side_parts in parts.values() for part in side_parts}
    row_counts.add(sum(side.source_row_count for name, side in sides.items() if name != "train"))
    for file in files:
        check_unused_fields(file, arrays, row_counts, needs_labels)
    metadata: dict[str, Any] = {
        f"{name}_rows": side.row_indices
        for name, side in sides.items()
        if name != "train" and len(side.row_indices) < side.source_row_count
    }
    keys = (f"{format_keys([f.name for f in file.fields])} in {file.path}" for file in files)
    return Split(
        **arrays,
        **metadata,
        **directories,
        image_keys=_find_shared_images(sides),
        sources=tuple(dict.fromkeys(file.path for file in files)),
        found="; ".join(dict.fromkeys(keys)) or "nothing",
        usage=list_usage(files, sides),
    )


def _join_sides(parts: dict[str, list[Part]], matrix: np.ndarray | None) -> dict[str, Side]:
    query_parts, gallery_parts = parts["query"], parts["gallery"]
    has_gallery_labels = any(
        "ids" in part.arrays or part.contents.image_directory for part in gallery_parts
    )
    has_gallery_matrix = any(part.has_matrix for part in gallery_parts)
    tables = [part for part in query_parts if part.subsets and _has_two_sides(part)]
    is_shared = bool(tables) and not has_gallery_labels and not has_gallery_matrix
    if tables and not has_gallery_labels:  # one table describes both sides
        shared = [part.copy() for part in query_parts if is_shared or part in tables]
        for part in shared:
            if "distances" in part.arrays:
                part.arrays["distances"] = gallery_parts[0].arrays["distances"]
        parts = parts | {"gallery": [*shared, *gallery_parts]}
    matrices = {} if matrix is None else {"query": matrix, "gallery": matrix.T}
    sides = {
        name: join_parts(parts[name], name, is_shared, matrices.get(name))
        for name in SIDES
        if parts[name]
    }
    gallery = sides.get("gallery")
    if (
        gallery
        and "distances" in gallery.arrays
        and gallery.arrays.keys() <= {"distances", "names"}
    ):
        _merge_columns_into_rows(sides)
    return sides


def _has_two_sides(part: Part) -> bool:
    return part.subsets is not None and not np.array_equal(part.subsets.query, part.subsets.gallery)


def _merge_columns_into_rows(sides: dict[str, Side]) -> None:
    """Without gallery labels, the columns of a distance matrix are the queries themselves."""
    query, gallery = sides["query"], sides["gallery"]
    if query.source_row_count != gallery.source_row_count:
        return
    columns = query.arrays["distances"]
    if "names" in query.arrays and "names" in gallery.arrays:
        try:
            order = match_names(query.arrays["names"], gallery.arrays["names"])
        except NameMismatchError:
            return
        columns = columns if order is None else gallery.arrays["distances"][order]
    sides["gallery"] = gallery._replace(arrays={"distances": columns}, has_paths=False)


def _collect_matrices(sides: dict[str, Side], matrix: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return the embeddings and the distances, by their names in ``Split``."""
    arrays = {
        name: side.arrays["embeddings"]
        for name, side in sides.items()
        if "embeddings" in side.arrays and name != "train"
    }
    if matrix is not None:
        rows, columns = (sides[name].arrays["distances"] for name in ("query", "gallery"))
        matrix = take_rows(matrix, rows)
        is_complete = np.array_equal(columns, np.arange(matrix.shape[1]))
        arrays["distances"] = matrix if is_complete else matrix.take(columns, axis=1)
    if "query" in arrays and "gallery" in arrays:
        fields = [sides[name].fields["embeddings"] for name in ("query", "gallery")]
        order = match_dimensions(*fields)
        if order is not None:
            arrays["gallery"] = arrays["gallery"].take(order, axis=1)
            fields[1].note = f"joined by name with {fields[0].path}"
    return arrays


def _unify_labels(sides: dict[str, Side], kind: str, needs_labels: bool) -> dict[str, np.ndarray]:
    """Return every side's labels of ``kind`` with one type, by their names in ``Split``."""
    sets = {
        f"{name}_{kind}": side.arrays[kind]
        for name, side in sides.items()
        if kind in side.arrays and (name != "train" or kind == "ids")
    }
    scored = {name: labels for name, labels in sets.items() if name != "train_ids"}
    if needs_labels and len(scored) == 2:
        try:
            check_comparable_labels(scored)
        except ValueError as error:
            raise FileError(sides["gallery"].fields[kind].path, str(error)) from None
    return unify_label_types(sets)


def _read_image_directories(
    files: Sequence[FileContents], sides: dict[str, Side]
) -> dict[str, Any]:
    """Return the directory of each side whose names come from a file that stores one."""
    directories = {}
    for file, name in itertools.product(files, ("query", "gallery")):
        field = file.image_directory
        has_names = name in sides and sides[name].fields.get("names") in file.fields
        if field and has_names and not field.is_ignored:
            directories[f"{name}_image_directory"] = str(field.read())
            field.used_as.append(f"{name}_image_directory")
    return directories


def _find_shared_images(sides: dict[str, Side]) -> tuple[np.ndarray, np.ndarray] | None:
    if not {"query", "gallery"} <= sides.keys():
        return None
    query, gallery = sides["query"], sides["gallery"]
    if query.has_paths and gallery.has_paths:
        return find_shared_images(query.arrays, gallery.arrays)
    if query.table and gallery.table and query.table.path == gallery.table.path:
        rows = query.table.row_indices, gallery.table.row_indices
        return rows if np.isin(*rows).any() else None
    return None
