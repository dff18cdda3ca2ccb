"""Which of a table's remaining columns are the dimensions of its embeddings."""

from __future__ import annotations

import re
import shlex
from collections import Counter

import numpy as np

from chainer_reid.io.cells import CellReader
from chainer_reid.io.errors import FileError
from chainer_reid.io.field_names import find_hint, is_metadata_name, parse_field_name
from chainer_reid.io.fields import Field

#: With fewer rows, a column of integers is often a coincidence.
_MIN_INFERENCE_ROWS = 4

#: Beside a longer series, x1, y1, x2, y2 up to this length are more likely a bounding box.
_MAX_SHORT_SERIES_LENGTH = 4

#: A column whose range is this many times that of all others would decide every distance.
_MAX_RANGE_RATIO = 100
_MAX_INTEGER_RANGE_RATIO = 4

#: Unlike width or size, these are never the measurements that a table of features has.
_METADATA_NAME = re.compile("time|date|frame|confidence|^conf$|quality|epoch|track", re.IGNORECASE)

_SAMPLE_ROWS = 256
_DIGITS = re.compile(r"\d+")

#: Fields by column index.
Columns = dict[int, Field]


def _get_series_name(column: Field) -> str | None:
    name, count = _DIGITS.subn("#", column.name)
    return name if count and not column.is_unnamed else None


def find_series(cells: CellReader, columns: Columns) -> Columns:
    """Return the columns that are numbered like ``f0``, ``f1``, ..., except ``bbox0`` and such."""
    names = {index: _get_series_name(column) for index, column in columns.items()}
    counts = Counter(name for index, name in names.items() if name and cells.is_numeric(index))
    lengths = {name: n for name, n in counts.items() if n > 1 and not is_metadata_name(name)}
    longest = max(lengths.values(), default=0)
    series = {
        name
        for name, n in lengths.items()
        if n == longest or n > _MAX_SHORT_SERIES_LENGTH or name.lower() not in ("x#", "y#")
    }
    # Beside f0, f1, ..., another series such as pose0, pose1 is not known to be an embedding.
    series = {name for name in series if parse_field_name(name.replace("#", ""))} or series
    return {index: columns[index] for index, name in names.items() if name in series}


def find_dimensions(cells: CellReader, columns: Columns, role_name: str) -> Columns:
    """Return the dimensions among ``columns``, or raise if one of them is ambiguous."""
    series = find_series(cells, columns)
    numeric = {
        index: column
        for index, column in columns.items()
        if index not in series
        and not cells.is_empty(index)
        and cells.is_numeric(index)
        and not _may_be_labels(column.name, cells.get_column(index))
    }
    if series:
        for index, column in numeric.items():
            if not (is_metadata_name(column.name) or _is_identifier_name(column.name)):
                cause = f"is not numbered like {next(iter(series.values())).name!r}"
                raise _make_ambiguity_error(index, column, cause, role_name)
        return series
    for index, column in numeric.items():
        if _METADATA_NAME.search(column.name) or _is_identifier_name(column.name):
            raise _make_ambiguity_error(index, column, "is named like metadata", role_name)
    return check_unnumbered_columns(cells, numeric, role_name)


def check_unnumbered_columns(cells: CellReader, columns: Columns, role_name: str) -> Columns:
    """Return ``columns`` without a row index, or raise if the first or last is unlike the rest."""
    indices = list(columns)
    if len(indices) < 2 or cells.row_count < _MIN_INFERENCE_ROWS:
        return columns
    if any(cells.get_column(index).dtype.kind not in "fiu" for index in indices):
        return columns  # reading the matrix reports the invalid cell
    first = columns[indices[0]]
    step = max(cells.row_count // _SAMPLE_ROWS, 1)
    sample = np.array([cells.get_column(index)[::step] for index in indices], np.float64)
    if not np.isfinite(sample).all():
        return columns
    is_integral, ranges = (sample == sample.round()).all(axis=1), np.ptp(sample, axis=1)
    # A few small integers can count up by coincidence, but not beside bits or fractions.
    has_many_rows = cells.row_count >= 2 * _MIN_INFERENCE_ROWS
    is_conclusive = has_many_rows or not is_integral.all() or ranges[1:].max() < 2
    if first.is_unnamed and is_conclusive and _is_row_index(cells.get_column(indices[0])):
        first.is_row_index = True
        return check_unnumbered_columns(cells, {i: columns[i] for i in indices[1:]}, role_name)
    is_outer = np.minimum.accumulate(is_integral) | np.minimum.accumulate(is_integral[::-1])[::-1]
    if (~is_integral).sum() >= max(is_outer.sum(), 2):
        for position in np.flatnonzero(is_outer & (ranges > 0))[:1]:
            index, cause = indices[position], "contains integers, unlike the others"
            raise _make_ambiguity_error(index, columns[index], cause, role_name)
    is_long = has_many_rows and len(indices) > _MAX_SHORT_SERIES_LENGTH
    ratio = _MAX_INTEGER_RANGE_RATIO if is_integral.all() and is_long else _MAX_RANGE_RATIO
    for position in (0, -1) if len(indices) > 2 else ():
        if ranges[position] > ratio * np.delete(ranges, position).max() > 0:
            index, cause = indices[position], "has a far larger range than the others"
            raise _make_ambiguity_error(index, columns[index], cause, role_name)
    return columns


def _is_identifier_name(name: str) -> bool:
    return bool(re.search(r"(?i:[\W_](id|index|idx|no))$|[a-z]I[dD]$", name))


def _may_be_labels(name: str, column: np.ndarray) -> bool:
    if len(name) == 1 or not find_hint(name):  # single letters are coordinates
        return False
    return column.dtype.kind in "fiu" and bool((column == column.round()).all())


def _is_row_index(column: np.ndarray) -> bool:
    return column[0] in (0, 1) and bool((np.diff(column) == 1).all())


def _make_ambiguity_error(index: int, column: Field, cause: str, role_name: str) -> FileError:
    name = "" if column.is_unnamed else f" ({column.name!r})"
    every_column = shlex.quote(f"{role_name}=*")
    return FileError(
        column.path,
        f"column {index + 1}{name} {cause}, so it may not be a dimension; pass "
        f"--ignore-field {column.selector} to leave it out, --field ids={column.selector} "
        f"(or cams=) if it contains labels, or --field {every_column} to use every numeric column",
    )
