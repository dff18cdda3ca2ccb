"""Joining the parts of one side into arrays with aligned rows."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from chainer_reid.io.errors import FileError
from chainer_reid.io.field_names import LABEL_KINDS, SUBSET_KINDS, Role
from chainer_reid.io.fields import Field, FieldUsage, quote_selector
from chainer_reid.io.formats import TEXT, get_format
from chainer_reid.io.image_paths import are_paths, find_repeated_rows, normalize_paths
from chainer_reid.io.labels import is_same_partition
from chainer_reid.io.matching import NameMismatchError, match_names
from chainer_reid.io.parts import Part, take_rows
from chainer_reid.io.row_keys import find_item_key, join_by_row_key, make_join_error

_MAX_CORRECTED_FRACTION = 0.25


class TableRows(NamedTuple):
    """The rows that a table's split column assigns to one side."""

    path: Path
    row_indices: np.ndarray
    row_count: int  #: of the entire table


class Side(NamedTuple):
    """The queries or the gallery. ``arrays`` and ``fields`` are by kind."""

    arrays: dict[str, np.ndarray]
    fields: dict[str, Field]
    row_indices: np.ndarray  #: of the items in the matrix's file, or else in the first file
    source_row_count: int
    table: TableRows | None
    has_paths: bool
    duplicate_usage: list[FieldUsage]


def join_parts(parts: list[Part], side: str, is_shared: bool, distances: np.ndarray | None) -> Side:
    """Join by name where two parts have names, and otherwise by position.

    Args:
        parts: At least one. A later part replaces the kinds that an earlier one has.
        side: "query", "gallery" or "train".
        is_shared: Whether the first part's rows are those of both sides.
        distances: The distance matrix, if any, with one row per item of this side.
    """
    original_parts, parts = parts, _remove_replaced_kinds(parts, side)
    anchor = parts[0]
    for part in parts:
        _check_part_lengths(part, side)
    # For each part, its row for each row of the anchor.
    rows = {anchor: np.arange(anchor.row_count)}
    for part in parts[1:]:
        indices = _align_part(part, rows, side, is_shared)
        if indices is not None:
            rows[part] = indices
    _check_replaced_ids(original_parts, rows)
    included = _select_subset(rows, side)
    arrays: dict[str, np.ndarray] = {}
    fields: dict[str, Field] = {}
    for part, indices in reversed(rows.items()):  # so that the anchor's names are kept
        fields |= part.fields
        arrays |= {kind: take_rows(x, indices[included]) for kind, x in part.arrays.items()}
        for kind, field in part.fields.items():
            field.used_as.append(Role(side, kind).name)
    has_paths = "names" in arrays and are_paths(arrays["names"], fields["names"].name)
    item_field, item_names = (fields["names"], arrays["names"]) if has_paths else (None, None)
    if not has_paths and anchor.has_matrix and (key := find_item_key(anchor)):
        item_field, item_names = key.field, key.values[included]
    duplicate_usage = []
    if item_field and item_names is not None:
        repeated, other_count = find_repeated_rows(arrays | {"names": item_names}, distances)
        path = str(item_field.path)
        if len(repeated):
            note = "repeated images count once"
            duplicate_usage.append(FieldUsage(path, f"{len(repeated)} {side} rows", None, note))
            distinct = np.delete(np.arange(len(included)), repeated)
            arrays = {kind: take_rows(array, distinct) for kind, array in arrays.items()}
            included = included[distinct]
            item_field.used_as += [] if has_paths else ["image key"]
        if other_count and has_paths:
            note = "repeated image paths with other labels or values"
            duplicate_usage.append(FieldUsage(path, f"{other_count} rows", side, note))
    tables = (
        TableRows(part.contents.path, indices[included], part.row_count)
        for part, indices in rows.items()
        if part.subsets
    )
    table = next(tables, None)
    return Side(arrays, fields, included, anchor.row_count, table, has_paths, duplicate_usage)


def _select_subset(rows: dict[Part, np.ndarray], side: str) -> np.ndarray:
    """Return the anchor's rows that every split column assigns to ``side``."""
    included = next(iter(rows.values()))
    for part, indices in rows.items():
        if part.subsets is not None:
            included = included[getattr(part.subsets, side)[indices[included]]]
            if not len(included):
                field = next(f for kind, f in part.fields.items() if kind in SUBSET_KINDS)
                remedy = f"correct it, or pass --ignore-field {field.selector}"
                raise FileError(field.path, f"no row is marked as {side}; {remedy}")
    return included


def _remove_replaced_kinds(parts: list[Part], side: str) -> list[Part]:
    """Return copies in which each kind but names occurs once, with the matrix's part first."""
    parts = [part.copy() for part in parts]
    for position, part in enumerate(parts):
        for later in parts[position + 1 :]:
            for kind in (part.arrays.keys() & later.arrays.keys()) - {"names"}:
                del part.arrays[kind]
                field = part.fields.pop(kind)
                if field.path != later.contents.path:
                    field.note = f"{Role(side, kind).name} replaced by {later.contents.path}"
    parts = [part for part in parts if part.arrays]
    return sorted(parts, key=lambda part: (not part.has_matrix, "ids" not in part.arrays))


def _check_replaced_ids(original_parts: list[Part], rows: dict[Part, np.ndarray]) -> None:
    """Raise if a file of labels has the matrix's own ids in another order, not corrected ones."""
    anchor = next(iter(rows))
    original = next(part for part in original_parts if part.contents is anchor.contents)
    part = next((part for part in rows if "ids" in part.arrays), anchor)
    if part is anchor or "ids" not in original.arrays or not anchor.has_matrix:
        return
    own, given = original.arrays["ids"].astype(str), part.arrays["ids"][rows[part]].astype(str)
    is_permutation = np.array_equal(np.sort(own), np.sort(given))
    if (
        is_permutation
        and not is_same_partition(own, given)
        and (own != given).mean() > _MAX_CORRECTED_FRACTION
    ):
        field = original.fields["ids"]
        raise FileError(
            part.contents.path,
            f"has the ids of {field.path} in another order, so its rows cannot be joined by "
            "position; name the images in both, or pass --ignore-field "
            f"{quote_selector(field.path, field.name, is_qualified=True)} to replace those ids",
        )


def _check_part_lengths(part: Part, side: str) -> None:
    for kind, array in part.arrays.items():
        if len(array) != part.row_count:
            raise _make_length_error(part, kind, part, side)


def _make_length_error(part: Part, kind: str, anchor: Part, side: str) -> FileError:
    path, length = part.fields[kind].path, len(part.arrays[kind])
    anchor_kind = next(iter(anchor.arrays))
    unit = "columns" if (anchor_kind, side) == ("distances", "gallery") else "rows"
    message = (
        f"{Role(side, kind).name} has {length} entries but "
        f"{Role(side, anchor_kind).name} has {anchor.row_count} {unit}"
    )
    if abs(length - anchor.row_count) == 1 and get_format(path) is TEXT:
        message += "; if its first line is a header, change it to id"
    return FileError(path, message)


def _align_part(
    part: Part, rows: dict[Part, np.ndarray], side: str, is_shared: bool
) -> np.ndarray | None:
    """Return the part's row for each row of the anchor, or None if it has nothing to join."""
    anchor = next(iter(rows))
    candidates = [np.arange(part.row_count)]
    if part.subsets is not None:  # the matrix may cover only the held-out rows, or only one side
        query, gallery, train = part.subsets
        masks = [~train, query | gallery, *([] if is_shared else [getattr(part.subsets, side)])]
        candidates += map(np.flatnonzero, masks)
    named = next((other for other in rows if "names" in other.arrays), None)
    has_only_names = part.arrays.keys() == {"names"} and part.subsets is None
    if named is not None and "names" in part.arrays and not has_only_names:
        indices = _join_by_name(named, rows[named], part, candidates)
        if indices is not None:
            return indices
    for indices in candidates:
        if len(indices) == anchor.row_count:
            return indices[join_by_row_key(anchor, part, indices)]
    if has_only_names:
        part.fields["names"].note = "not one name per row"
        return None
    raise _make_length_error(part, next(iter(part.arrays)), anchor, side)


def _join_by_name(
    named: Part, named_rows: np.ndarray, part: Part, candidates: list[np.ndarray]
) -> np.ndarray | None:
    field, errors = part.fields["names"], []
    for indices in candidates:
        try:
            order = match_names(named.arrays["names"][named_rows], part.arrays["names"][indices])
        except NameMismatchError as error:
            errors.append(error)
            continue
        if order is not None and not np.array_equal(order, np.arange(len(indices))):
            _check_names_identify_rows(part, indices)
            field.note = f"joined by name with {named.contents.path}"
        return None if order is None else indices[order]
    raise make_join_error(field, named, errors[-1])


def _check_names_identify_rows(part: Part, indices: np.ndarray) -> None:
    """Raise if rows with one name differ, because either could be the one to join."""
    names, field = part.arrays["names"][indices], part.fields["names"]
    _, first_indices, codes = np.unique(
        normalize_paths(names), return_index=True, return_inverse=True
    )
    arrays = [array for kind, array in part.arrays.items() if kind in LABEL_KINDS]
    for array in [*arrays, *(part.subsets or ())]:
        for row in np.flatnonzero(array[indices] != array[indices[first_indices[codes]]])[:1]:
            raise FileError(
                field.path,
                f"{str(names[row])!r} names rows with different labels, so they cannot be joined "
                f"by name; pass --ignore-field {field.selector} to join by position",
            )
