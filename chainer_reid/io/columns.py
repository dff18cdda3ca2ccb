"""A table's columns as fields, with its dimensions grouped into one field."""

from __future__ import annotations

import re
from functools import partial

import numpy as np

from chainer_reid.datasets.names import is_image_name
from chainer_reid.io.cells import CellReader
from chainer_reid.io.dimensions import (
    Columns,
    check_unnumbered_columns,
    find_dimensions,
    find_series,
)
from chainer_reid.io.errors import FileError, format_keys
from chainer_reid.io.field_names import (
    SUBSET_KINDS,
    VECTOR_KINDS,
    Role,
    is_metadata_name,
    parse_column_name,
    parse_field_name,
)
from chainer_reid.io.fields import Field, FieldUsage
from chainer_reid.io.formats.interface import Table
from chainer_reid.io.selection import FieldSelection
from chainer_reid.io.subsets import is_split_column

_INDEX_NAME = re.compile(r"|index|idx|level_0|unnamed: 0(\.\d)?", re.IGNORECASE)
_IMAGE = re.compile(r"^(image|img)s?$|bytes|pixel", re.IGNORECASE)
_MAX_INDEX_COLUMNS = 2
_MAX_LISTED_COLUMNS = 4
_NAMES = Role(None, "names")


def extract_fields(
    table: Table, expected: Role, selection: FieldSelection
) -> tuple[list[Field], list[FieldUsage]]:
    """Return the table's fields, and the rows and empty columns that belong to none."""
    cells = CellReader(table)
    columns = _make_column_fields(cells, expected, selection)
    arrays = _make_array_fields(table, expected, selection)
    if any(field.inferred_role or field.selected_roles for field in arrays):
        fields = [*columns.values(), *arrays]
    else:
        fields = [*_group_columns(cells, columns, expected, selection), *arrays]
    skipped = [
        FieldUsage(str(table.path), repr(line[:40]), None, "title line")
        for line in table.title_lines
    ]
    # Empty columns after the last one come from trailing delimiters.
    for index in sorted(set(range(max(columns))) - columns.keys()):
        skipped.append(FieldUsage(str(table.path), f"column{index + 1}", None, "empty"))
    if len(cells.empty_rows):
        skipped.append(FieldUsage(str(table.path), f"{len(cells.empty_rows)} rows", None, "empty"))
    return fields, skipped


def _make_array_fields(table: Table, expected: Role, selection: FieldSelection) -> list[Field]:
    """Return the columns of lists. The only one that is not metadata is the matrix."""
    fields = []
    for name, read in table.arrays.items():
        role = parse_field_name(name)
        role = None if role and role.kind in VECTOR_KINDS else role  # "image" has pixels
        fields.append(selection.apply(Field(table.path, name, read, role), expected))
    candidates = [
        field
        for field in fields
        if _is_free(field) and not (is_metadata_name(field.name) or _IMAGE.search(field.name))
    ]
    has_matrix = any(field.inferred_role or field.selected_roles for field in fields)
    has_series = sum(name[-1:].isdecimal() for name in table.header) > 1
    if not candidates or has_matrix or has_series or expected.kind in VECTOR_KINDS:
        return fields
    if len(candidates) > 1:
        names = format_keys([field.name for field in candidates])
        option = f"--field {expected.side or 'query'}={candidates[0].selector}"
        raise FileError(table.path, f"each of {names} may be the embeddings; choose with {option}")
    candidates[0].inferred_role = Role(None, expected.kind or "embeddings")
    return fields


def _make_column_fields(cells: CellReader, expected: Role, selection: FieldSelection) -> Columns:
    table, columns = cells.table, {}
    for index, name in enumerate(table.header):
        if not name and cells.is_empty(index):
            continue
        role, sample = parse_column_name(name), cells.get_sample(index)
        if sample and 2 * sum(map(is_image_name, sample)) >= len(sample):
            role = Role(role.side if role else None, "names")
        elif (
            sample
            and not role
            and len(table.header) > 1
            and is_split_column(cells.get_column(index))
        ):
            role = Role(None, "split")
        allow_empty = bool(role and role.kind in SUBSET_KINDS)
        column = Field(
            table.path,
            name or f"column{index + 1}",
            partial(cells.read_labels, index, allow_empty),
            inferred_role=role,
            is_unnamed=not name,
        )
        if index < _MAX_INDEX_COLUMNS and not role and any(table.header):
            column.is_row_index = bool(_INDEX_NAME.fullmatch(name))
        column.is_row_index |= name.startswith("__index_level_")  # pandas', in Parquet
        columns[index] = selection.apply(column, expected)
    _choose_name_column(cells, columns)
    return columns


def _choose_name_column(cells: CellReader, columns: Columns) -> None:
    """Prefer image names to other names, and those to an index of unique strings."""
    named = {i: c for i, c in columns.items() if c.inferred_role == _NAMES and not c.is_ignored}
    images = [index for index in named if any(map(is_image_name, cells.get_sample(index)))]
    for index in named.keys() - images if images else ():
        named[index].inferred_role = None
    for index, column in () if named else columns.items():
        is_string_index = column.is_row_index and not cells.is_numeric(index)
        if is_string_index and len(set(cells.get_column(index))) == cells.row_count:
            column.inferred_role, column.is_row_index = _NAMES, False
            break


def _group_columns(
    cells: CellReader, columns: Columns, expected: Role, selection: FieldSelection
) -> list[Field]:
    is_vector = expected.kind in VECTOR_KINDS
    selected = [] if is_vector else selection.select_dimensions(list(columns.values()), expected)
    free = {index: column for index, column in columns.items() if _is_free(column)}
    if selected:
        index_by_column = {column: index for index, column in columns.items()}
        dimensions = {
            index_by_column[column]: column
            for column in selected
            if cells.is_numeric(index_by_column[column])
        }
    elif is_vector or (expected.kind is None and _is_label_table(cells, columns, free)):
        if cells.row_count == 1 and len(free) == len(columns) > 1 and not any(cells.table.header):
            read = partial(_read_single_row, list(free.values()))
            return [Field(cells.table.path, "row1", read, is_unnamed=True)]
        return list(columns.values())
    elif expected.kind == "distances":
        numeric = {index: column for index, column in free.items() if cells.is_numeric(index)}
        is_square = len(numeric) == cells.row_count
        has_header = any(cells.table.header)
        dimensions = (
            numeric
            if is_square or has_header
            else check_unnumbered_columns(cells, numeric, "distances")
        )
    else:
        dimensions = find_dimensions(cells, free, expected.side or "query")
    fields = [column for index, column in columns.items() if index not in dimensions]
    if not dimensions:
        return fields
    roles = (role for field in fields for role in [field.inferred_role, *field.selected_roles])
    if not any(roles):
        cells.check_no_missing_rows()
    return [*fields, *_make_matrix_fields(cells, dimensions, expected, fields, selection)]


def _is_free(column: Field) -> bool:
    return not (
        column.inferred_role or column.selected_roles or column.is_ignored or column.is_row_index
    )


def _is_label_table(cells: CellReader, columns: Columns, free: Columns) -> bool:
    """Return whether a table lists images, with no numbers that could be their embeddings."""
    if not any(column.inferred_role == _NAMES for column in columns.values()):
        return False
    floats = (x for x in map(cells.get_column, free) if x.dtype.kind == "f")
    has_fractions = any((column > np.floor(column)).any() for column in floats)
    return not (has_fractions or find_series(cells, free))


def _read_single_row(columns: list[Field]) -> np.ndarray:
    return np.array([str(column.read()[0]) for column in columns])


def _make_matrix_fields(
    cells: CellReader,
    dimensions: Columns,
    expected: Role,
    other_fields: list[Field],
    selection: FieldSelection,
) -> list[Field]:
    """Return the matrix, and for distances the header that names the gallery items."""
    path, first = cells.table.path, next(iter(dimensions.values()))
    names = [column.name for column in dimensions.values()]
    is_short = len(names) <= _MAX_LISTED_COLUMNS
    matrix = Field(
        path,
        ",".join(names) if is_short else f"{names[0]}..{names[-1]} ({len(names)} columns)",
        partial(cells.read_matrix, list(dimensions)),
        inferred_role=Role(None, expected.kind or "embeddings"),
        selected_roles=first.selected_roles,
        column_names=() if first.is_unnamed or first.selected_roles else tuple(names),
    )
    has_row_names = any(field.inferred_role == _NAMES for field in other_fields)
    is_named = all(map(is_image_name, names)) or (has_row_names and not names[0].isdecimal())
    if expected.kind != "distances" or first.is_unnamed or not is_named:
        return [matrix]
    header = Field(path, "header", partial(np.array, names), Role("gallery", "names"))
    return [matrix, selection.apply(header, expected)]
