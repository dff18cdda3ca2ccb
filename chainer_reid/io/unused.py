"""Errors for unused fields that could change the score."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

import numpy as np

from chainer_reid.io.errors import FileError
from chainer_reid.io.field_names import SIDES, SUBSET_KINDS, Role, find_hint, find_side, split_words
from chainer_reid.io.fields import Field
from chainer_reid.io.roles import FileContents

_CAMERA_VALUE = re.compile(r"c(am(era)?)?[-_ ]?\d+", re.IGNORECASE)
_QUERY_COUNT = re.compile(r"n(um)?_?(q|quer(y|ies))|query_?(count|num|size)", re.IGNORECASE)

#: What a field with each hint may contain, and the role that it could be given.
_MEANING_BY_HINT = {
    "cams": ("cameras", "cams"),
    "split": ("the split of each row", "split"),
    "clothes": ("clothes labels", "clothes"),
    **{f"is_{side}": (f"flags for the {side} rows", f"is_{side}") for side in SIDES},
    "mask": ("flags for valid items; the others need the id -1 instead", None),
    "junk": ("flags for junk items, which need the id -1 instead", None),
}


def check_unused_fields(
    contents: FileContents,
    arrays: Mapping[str, np.ndarray],
    row_counts: Collection[int],
    needs_labels: bool,
) -> None:
    """Raise if a field without a role may be a gallery, or labels that affect the protocol.

    Args:
        contents: A file or a directory.
        arrays: The fields of the split, by name.
        row_counts: The lengths that a vector with one entry per item can have.
        needs_labels: False if labels cannot affect the caller's result.
    """
    if contents.expected.side == "train":
        return
    unused = [field for field in contents.fields if not (field.used_as or field.is_ignored)]
    for field in unused:
        hint = None if field.inferred_role else _find_field_hint(field)
        is_subset = hint in SUBSET_KINDS
        if hint not in _MEANING_BY_HINT or not (needs_labels or is_subset):
            continue
        is_resolved = f"{contents.expected.side or 'query'}_{hint}" in arrays
        is_mask = hint == "mask" or (is_subset and hint != "split")
        if not is_resolved and (_is_selective_mask if is_mask else _is_per_item)(field, row_counts):
            raise _make_hint_error(field, str(hint), contents.expected)
    if not any(name.startswith("gallery") for name in arrays):
        for field in unused:
            if _QUERY_COUNT.fullmatch(field.name) and _is_partial_count(field, arrays):
                raise FileError(
                    field.path,
                    f"{field.name!r} may divide the rows into queries and gallery; add an is_query "
                    f"field, or pass --ignore-field {field.selector} to rank all rows as one set",
                )
            if _may_be_gallery(field, contents, arrays):
                raise FileError(
                    field.path,
                    f"has queries but no gallery, and {field.name!r} is unused; pass the file "
                    "without --query to score both sides, give the field a role as in --field "
                    f"gallery={field.selector}, or pass --ignore-field {field.selector} to rank "
                    "the queries against each other",
                )


def _find_value_hint(field: Field) -> str | None:
    """Recognize cameras such as ``c1`` in a column that has no header."""
    values = field.try_read() if field.is_unnamed else None
    if values is None or values.dtype.kind != "U" or values.ndim != 1:
        return None
    return "cams" if all(map(_CAMERA_VALUE.fullmatch, values)) else None


def _find_field_hint(field: Field) -> str | None:
    words = split_words(field.name)
    hint = find_hint(field.name)
    if hint in (None, "mask", "gallery") and (side := find_side(field.name)):
        is_flag = set(words) <= {"query", "gallery", "train", "is", "in", "mask", "flag"}
        hint = f"is_{side}" if is_flag else hint
    return hint or _find_value_hint(field)


def _is_selective_mask(field: Field, row_counts: Collection[int]) -> bool:
    """Return whether a field has one flag per item or per pair, and both values."""
    values = field.try_read()
    if values is None or not set(values.shape) - {1} <= set(row_counts):
        return False
    words = np.char.lower(np.unique(values).astype(str))
    return len(words) == 2 and set(words) <= {"0", "1", "0.0", "1.0", "true", "false"}


def _is_per_item(field: Field, row_counts: Collection[int]) -> bool:
    values = field.try_read()
    if values is None:
        return True
    if values.size not in row_counts or values.size != max(values.shape, default=1):
        return False
    # A constant such as device="cuda" describes the run. One side can have a single camera.
    is_constant = bool((values == values.flat[0]).all())
    return not is_constant or bool(re.search("cam|view|cloth", field.name, re.IGNORECASE))


def _make_hint_error(field: Field, hint: str, expected: Role) -> FileError:
    meaning, kind = _MEANING_BY_HINT[hint]
    remedy = f"--ignore-field {field.selector} to score without it"
    if kind:
        side = expected.side or find_side(field.name) or "query"
        remedy = f"--field {Role(side, kind).name}={field.selector} if it does, or {remedy}"
    return FileError(field.path, f"{field.name!r} may contain {meaning}; pass {remedy}")


def _is_partial_count(field: Field, arrays: Mapping[str, np.ndarray]) -> bool:
    values = field.try_read()
    return values is not None and values.ravel().tolist() != [len(arrays.get("query_ids", ()))]


def _may_be_gallery(field: Field, contents: FileContents, arrays: Mapping[str, np.ndarray]) -> bool:
    if field.inferred_role:
        return field.inferred_role.side == "gallery"
    roles = (other.inferred_role for other in contents.fields if other.used_as)
    has_query_keys = any(role and role.side == "query" for role in roles)
    has_selected_roles = any(other.selected_roles for other in contents.fields)
    if not (has_query_keys or has_selected_roles or find_hint(field.name) == "gallery"):
        return False
    values = field.try_read()
    if values is None:
        return has_query_keys
    if "query" in arrays:
        return values.ndim == 2 and values.shape[1] == arrays["query"].shape[1]
    return has_query_keys and values.size > 1
