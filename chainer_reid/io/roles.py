"""The one place where a file's fields get their roles."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chainer_reid.datasets.names import is_image_name
from chainer_reid.io.columns import extract_fields
from chainer_reid.io.errors import FileError
from chainer_reid.io.field_names import (
    DISTANCES,
    SUBSET_KINDS,
    VECTOR_KINDS,
    Role,
    find_hint,
    find_side,
    is_metadata_name,
    parse_field_name,
)
from chainer_reid.io.fields import Field, FieldUsage
from chainer_reid.io.formats import parse_file
from chainer_reid.io.formats.interface import Table
from chainer_reid.io.labels import decode_string
from chainer_reid.io.selection import FieldSelection
from chainer_reid.io.subsets import is_split_column

#: Arrays with these keys are read to see whether they contain ``train``, ``query`` and so on.
_POSSIBLE_SPLIT_KEY = re.compile(
    r"((sub)?set|partition|mode|phase|stage|role|usage|group|fold|type|side)s?", re.I
)
_POSSIBLE_NAMES_KEY = re.compile("path|file|name", re.IGNORECASE)


class FileContents(NamedTuple):
    path: Path
    expected: Role  #: what the file was passed as; both parts are None for the main file
    fields: list[Field]
    field_by_role: dict[Role, Field]  #: every role has a side, except distances
    skipped: list[FieldUsage]
    image_directory: Field | None = None  #: present in a file that ``chainer-reid embed`` wrote


def read_contents(path: Path, expected: Role, selection: FieldSelection) -> FileContents:
    """Parse a file and assign roles: by ``selection``, then by name, then by elimination."""
    parsed, image_directory = parse_file(path), None
    if isinstance(parsed, Table):
        fields, skipped = extract_fields(parsed, expected, selection)
    else:
        fields, skipped = [], []
        for key, read in parsed.items():
            field = Field(path, key or "array", read, parse_field_name(key), is_unnamed=not key)
            fields.append(_inspect_split_key(selection.apply(field, expected)))
        _inspect_name_keys(fields)
        image_directory = next(filter(_is_image_directory, fields), None)
        for field in fields:
            field.is_verbatim = image_directory is not None
    active = [field for field in fields if not field.is_ignored]
    selected = [(role, field) for field in active for role in field.selected_roles]
    field_by_role = _assign_roles(selected, expected, {})
    inferred = [
        (field.inferred_role, field)
        for field in active
        if field.inferred_role and all(role.kind == "keys" for role in field.selected_roles)
    ]
    field_by_role |= _assign_roles(_filter_by_side(inferred, expected), expected, field_by_role)
    _assign_remaining_field(active, expected, field_by_role, isinstance(parsed, Table))
    return FileContents(path, expected, fields, field_by_role, skipped, image_directory)


def _is_image_directory(field: Field) -> bool:
    values = field.try_read() if field.name == "image_directory" else None
    return values is not None and values.ndim == 0 and values.dtype.kind == "U"


def _inspect_split_key(field: Field) -> Field:
    if field.is_ignored or field.selected_roles:
        return field
    if field.inferred_role and field.inferred_role.kind in SUBSET_KINDS and field.read().size == 1:
        field.inferred_role = None  # split="test" describes the file, not its rows
    elif _POSSIBLE_SPLIT_KEY.fullmatch(field.name):
        values = field.read()
        if values.size > 1 and is_split_column(values.ravel()):
            field.inferred_role = Role(None, "split")
    return field


def _inspect_name_keys(fields: list[Field]) -> None:
    """Recognize image names by their values, under a key such as ``fnames``."""
    for field in fields:
        if field.inferred_role or field.selected_roles or field.is_ignored:
            continue
        side = find_side(field.name)
        roles = (x for other in fields for x in [other.inferred_role, *other.selected_roles] if x)
        named_sides = {role.side for role in roles if role.kind == "names"}
        has_names = bool({side, None} & named_sides if side else named_sides)
        is_candidate = _POSSIBLE_NAMES_KEY.search(field.name) and not has_names
        values = field.try_read() if is_candidate else None
        if values is None or values.size < 2:
            continue
        if is_image_name(decode_string(values.item(0)).strip()):
            field.inferred_role = Role(side, "names")


def _filter_by_side(pairs: list[tuple[Role, Field]], expected: Role) -> list[tuple[Role, Field]]:
    held_out = [(role, field) for role, field in pairs if role.side != "train"]
    if expected.side is None:
        return held_out
    # A file of one set is the set that the user passed it as, whatever its keys call it.
    own = [(role, field) for role, field in pairs if role.side in (expected.side, None)]
    return own or held_out or pairs


def _complete_role(role: Role, expected: Role) -> Role:
    if role.kind == "distances":
        return DISTANCES
    return Role(expected.side or role.side or "query", role.kind or "embeddings")


def _is_provided(kind: str | None, expected: Role) -> bool:
    """A matrix provides its labels too, and ids their cameras. Cameras provide nothing else."""
    if expected.kind in (None, kind) or kind == "names" or kind in SUBSET_KINDS:
        return True
    return kind in VECTOR_KINDS and not expected.is_single_kind


def _assign_roles(
    pairs: list[tuple[Role, Field]], expected: Role, assigned: dict[Role, Field]
) -> dict[Role, Field]:
    chosen: dict[Role, Field] = {}
    sided_roles = set()
    for stated, field in sorted(pairs, key=lambda pair: pair[0].side is None):
        role = _complete_role(stated, expected)
        if role in assigned or not _is_provided(role.kind, expected):
            continue
        other = chosen.setdefault(role, field)
        is_alias = stated.side is None and role in sided_roles
        if stated.side:
            sided_roles.add(role)
        if other is not field and not (is_alias and np.array_equal(other.read(), field.read())):
            raise FileError(
                field.path,
                f"both {other.name!r} and {field.name!r} could be {role.name}; choose one with "
                f"--field {role.name}={other.selector} or --ignore-field {field.selector}",
            )
    return chosen


def _assign_remaining_field(
    fields: list[Field], expected: Role, field_by_role: dict[Role, Field], is_table: bool
) -> None:
    """Give the expected role to the only field that can have it."""
    default_kind = "ids" if is_table else "embeddings"
    role = _complete_role(Role(None, expected.kind or default_kind), expected)
    if role in field_by_role or (is_table and role.kind not in VECTOR_KINDS):
        return
    remaining = [field for field in fields if field not in field_by_role.values()]
    if is_table:
        has_names = any(kind == "names" for _, kind in field_by_role)
        has_matrix = any(kind not in VECTOR_KINDS for _, kind in field_by_role)
        if expected.kind is None and (has_matrix or not has_names):
            return
        remaining = [field for field in remaining if not field.is_row_index]
        if len(remaining) > 1 or field_by_role:
            remaining = [
                field
                for field in remaining
                if not (field.inferred_role or is_metadata_name(field.name))
                and find_hint(field.name) in (None, role.kind)
            ]
    elif len(fields) > 1 or not (expected.kind or all(field.is_unnamed for field in fields)):
        return
    if len(remaining) == 1:
        field_by_role[role] = remaining[0]
