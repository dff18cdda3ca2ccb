"""Fields without a role whose values identify rows, such as ``image_id``."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from chainer_reid.io.errors import FileError
from chainer_reid.io.field_names import find_hint, is_row_key_name, split_words
from chainer_reid.io.fields import Field
from chainer_reid.io.image_paths import normalize_paths
from chainer_reid.io.matching import NameMismatchError, match_names
from chainer_reid.io.parts import Part


class RowKey(NamedTuple):
    field: Field
    values: np.ndarray  #: one string per row
    is_numeric: bool


def _iterate_row_keys(part: Part, fields: list[Field] | None = None) -> Iterator[RowKey]:
    """Yield the part's names, and its unused fields with one integer or string per row."""
    for field in part.contents.fields if fields is None else fields:
        values = part.arrays["names"] if field is part.fields.get("names") else None
        if _can_be_row_key(field, part):
            values = field.try_read()
        if values is not None and values.shape == (part.row_count,) and values.dtype.kind != "f":
            strings = np.array(normalize_paths(values))
            is_numeric = np.char.isdecimal(np.char.replace(np.char.lstrip(strings, "-"), ".", ""))
            yield RowKey(field, strings, bool(is_numeric.all()))


def _can_be_row_key(field: Field, part: Part) -> bool:
    if field.is_ignored or field in part.fields.values() or find_hint(field.name):
        return False
    role = field.inferred_role
    return role is None or (role.side is None and role.kind == "ids")


def _have_same_name(first: Field, second: Field) -> bool:
    if first.is_row_index or second.is_row_index:
        return first.is_row_index and second.is_row_index
    if first.is_unnamed or second.is_unnamed:
        return False
    return "".join(split_words(first.name)) == "".join(split_words(second.name))


def _is_unique(values: np.ndarray) -> bool:
    return len(set(values.tolist())) == len(values)


def join_by_row_key(anchor: Part, part: Part, indices: np.ndarray) -> np.ndarray:
    """Return the order of the part's rows ``indices`` by a key that both have, if there is one.

    Strings are compared whatever their fields' names. Numbers are often equal by coincidence, so
    their fields must have one name.
    """
    identity, mismatch = np.arange(len(indices)), None
    if anchor.contents.path == part.contents.path:
        return identity
    keys = list(_iterate_row_keys(part))
    for reference, key in itertools.product(_iterate_row_keys(anchor) if keys else (), keys):
        values, is_same_name = key.values[indices], _have_same_name(reference.field, key.field)
        is_comparable = is_same_name or not (key.is_numeric or reference.is_numeric)
        if not (is_comparable and _is_unique(values) and _is_unique(reference.values)):
            continue
        try:
            order = match_names(reference.values, values)
        except NameMismatchError as error:
            if is_same_name and is_row_key_name(key.field.name) and not key.field.is_row_index:
                mismatch = make_join_error(key.field, anchor, error)
            continue
        if order is None or np.array_equal(order, identity):
            continue
        if key.field.is_row_index and key.is_numeric:  # it may have been reset after a shuffle
            raise FileError(
                key.field.path,
                f"its row index is in another order than that of {anchor.contents.path}; pass "
                f"--field names={key.field.selector} --field names={reference.field.selector} to "
                f"join by it, or --ignore-field {key.field.selector} to join by position",
            )
        for joined in (key, reference):
            joined.field.used_as.append("join key")
        return order
    if mismatch:
        raise mismatch
    return identity


def make_join_error(field: Field, other: Part, cause: NameMismatchError) -> FileError:
    """Return the error for names that only ``field`` or only ``other`` has."""
    return FileError(
        field.path,
        f"its rows cannot be joined by name with those of {other.contents.path}: {cause}; "
        f"correct the names, or pass --ignore-field {field.selector} to join by position",
    )


def find_item_key(part: Part) -> RowKey | None:
    """Return a field such as ``indices``, which repeats where a sampler repeated an item."""
    fields = [field for field in part.contents.fields if is_row_key_name(field.name)]
    keys = _iterate_row_keys(part, fields)
    return next((key for key in keys if not _is_unique(key.values)), None)
