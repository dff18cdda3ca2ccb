"""The delimiter, title lines and header of a text table, inferred from its first lines."""

from __future__ import annotations

import csv
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from chainer_reid.datasets.names import is_image_name
from chainer_reid.io.errors import FileError
from chainer_reid.io.field_names import parse_column_name

WHITESPACE = r"\s+"

_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.I | re.ASCII)
_MISSING_VALUE = re.compile(r"#?<?n/?a>?|null|none", re.I)

#: A first row 0, 1, 2, ... of this length is pandas' header, whatever the values below it.
_MIN_NUMERIC_HEADER_LENGTH = 8

#: Types are inferred from this many cells of a row, because a distance matrix has thousands.
_MAX_INSPECTED_CELLS = 64

Row = list[str]


class Layout(NamedTuple):
    delimiter: str
    title_line_count: int
    header: Row | None
    rows: list[Row]  #: the data rows among the first lines


def is_number(cell: str) -> bool:
    """Return whether ``cell`` is a number with a decimal point or a decimal comma."""
    return bool(_NUMBER.fullmatch(cell))


def has_decimal_separator(rows: list[Row], separators: str) -> bool:
    """Return whether a number in ``rows`` contains one of ``separators``."""
    cells = (cell for row in rows for cell in row[:_MAX_INSPECTED_CELLS])
    return any(separator in cell and is_number(cell) for cell in cells for separator in separators)


def infer_layout(path: Path, lines: list[str], delimiter: str | None = None) -> Layout:
    """Infer the layout from the first non-blank lines. Only a header overrules ``delimiter``."""
    comment_count = next(
        (index for index, line in enumerate(lines) if not re.match(r"# |#$|sep=.$", line)), 0
    )
    inferred = _infer_delimiter(lines[comment_count:])
    first_row = _split_line(lines[comment_count], inferred)
    if delimiter is None or (inferred in ",;" and _has_role(first_row)):
        delimiter = inferred
    rows = [_split_line(line, delimiter) for line in lines[comment_count:]]
    column_count = _get_column_count(rows)
    title_line_count = _count_title_rows(rows, column_count)
    first, *others = rows = rows[title_line_count:]
    title_line_count += comment_count
    if _is_header(path, first, others):
        return Layout(delimiter, title_line_count, _align_header(first, others), others)
    if comment_count and title_line_count == comment_count:  # numpy.savetxt's header is a comment
        header = _split_line(lines[comment_count - 1].removeprefix("# "), delimiter)
        is_name_list = delimiter != WHITESPACE or _has_role(header) or header[-1][-1].isdigit()
        if len(header) == column_count and is_name_list and not header[0].startswith("sep="):
            return Layout(delimiter, comment_count - 1, header, rows)
    return Layout(delimiter, title_line_count, None, rows)


def _split_line(line: str, delimiter: str) -> Row:
    if delimiter == WHITESPACE:
        line, delimiter = line.strip().replace("\t", " "), " "
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [""])
    return list(map(str.strip, cells))


def _get_column_count(rows: list[Row]) -> int:
    # Later rows win a tie, because titles come first.
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_image_name(cell)


def _has_role(row: Row) -> bool:
    return not any(map(is_image_name, row)) and any(map(parse_column_name, row))


def _infer_delimiter(lines: list[str]) -> str:
    """Return the delimiter that divides the most lines into equally many cells."""
    line_counts = {}
    for delimiter in ";\t,|":
        if any(delimiter in line for line in lines):
            rows = [_split_line(line, delimiter) for line in lines]
            column_count = _get_column_count(rows)
            if column_count > 1 and (delimiter != "|" or _has_typed_columns(rows)):
                full_rows = [row for row in rows if len(row) == column_count]
                # An unpaired quote shows that the delimiter was inside a quoted cell.
                count = sum(all(cell.count('"') % 2 == 0 for cell in row) for row in full_rows)
                line_counts[delimiter] = count + any(map(_has_role, full_rows[:3]))
    delimiter = max(line_counts, key=line_counts.__getitem__, default=",")
    if 2 * line_counts.get(delimiter, 0) >= len(lines):
        return delimiter
    rows = [_split_line(line, WHITESPACE) for line in lines]
    return WHITESPACE if _has_typed_columns(rows) else delimiter


def _has_typed_columns(rows: list[Row]) -> bool:
    """Tell columns from strings that contain the delimiter, such as ``Ann Lee``."""
    column_count = _get_column_count(rows)
    if column_count == 1:
        return False
    full_rows = [row for row in rows if len(row) == column_count]
    # "person id" is one name, and "id cam" is two.
    if any(_has_role(row) and not parse_column_name("".join(row)) for row in full_rows[:3]):
        return True
    last_rows = full_rows[len(full_rows) // 2 :]
    return any(all(map(is_number, column)) for column in zip(*last_rows))


def _count_title_rows(rows: list[Row], column_count: int) -> int:
    """Count the rows above the header, or above the first row of values."""
    for index, row in enumerate(rows[:-1]):
        has_values_below = any(map(_is_value, rows[index + 1]))
        if has_values_below and len(row) == column_count and _is_series_header(row):
            return index
        if len(row) >= column_count - 1 and _has_role(row) and not is_number(row[0]):
            is_complete = sum(map(bool, row)) > 1 or column_count == 1 or not row[0]
            # In a single column of strings, "target" can be a label.
            if is_complete and (column_count > 1 or has_values_below or row[0].lower() == "id"):
                return index
        # A single number can be the row count that precedes the header of In-Shop's list.
        if any(row) and _is_value(row[0]) and (len(row) > 1 or column_count == 1):
            break
    index = next((i for i, row in enumerate(rows) if _is_data_row(row, column_count)), 0)
    if column_count == 1 and not all(_is_value(row[0]) for row in rows[index:]):
        return 0  # string labels, some of which are numeric
    if column_count == 1 and index > 1 and rows[index][0].lstrip("-").isdecimal():
        return 0  # string labels above numeric ones
    if index and not any(rows[index - 1]) and not any(map(any, rows[:index])):
        return 0  # empty rows without a title can be missing values
    above = [position for position in range(index) if any(rows[position])]
    if above and _can_be_header(rows[above[-1]], rows[index:], column_count):
        return above[-1]
    return index


def _is_series_header(row: Row) -> bool:
    """Return whether a row has no values, and ends like ``f0``, ``f1``."""
    stems = [re.sub(r"\d+$", "#", cell) for cell in row[-2:]]
    is_series = len(stems) == 2 and stems[0] == stems[1] and stems[0].endswith("#")
    return is_series and not any(map(_is_value, row))


def _is_data_row(row: Row, column_count: int) -> bool:
    has_values = any(map(_is_value, row)) and (len(row) == column_count or _is_value(row[0]))
    return has_values or any(map(_MISSING_VALUE.fullmatch, row))


def _can_be_header(row: Row, data_rows: list[Row], column_count: int) -> bool:
    filled_count = sum(map(bool, row))
    if filled_count == 1 and sum(map(bool, data_rows[0])) > 1:
        return not row[0]
    return len(_align_header(row, data_rows)) == column_count or filled_count == len(
        list(filter(None, data_rows[0]))
    )


def _align_header(header: Row, rows: list[Row]) -> Row:
    """Add the cell that R's ``write.table`` omits above the row names."""
    if rows and all(len(row) == len(header) + 1 and row[-1] for row in rows):
        row_names = [row[0] for row in rows]
        is_index = row_names == [str(number + 1) for number in range(len(rows))]
        if is_index or all(map(is_image_name, row_names)):
            return ["", *header]
    return header


def _is_header(path: Path, first: Row, others: list[Row]) -> bool:
    others = [row for row in others if any(row)]
    if not others or not any(first):
        return _has_role(first)
    if first[0] == "" and not has_decimal_separator([first], "."):
        return True  # pandas leaves the header of the index empty
    if any(map(is_image_name, first)):  # the columns of a distance matrix
        return len(first) > 1 and all(map(is_image_name, first[1:])) and is_number(others[0][-1])
    if _has_role(first) or any(map(is_image_name, others[-1])):
        return not (any(map(is_number, first)) and len(first) > 1) or _is_named_or_counted(first)
    numbers = list(filter(is_number, first))
    if not numbers:
        if any(map(_MISSING_VALUE.fullmatch, first)):
            return False
        if len(first) == 1:
            return all(is_number(row[0]) for row in others)
        return any(map(is_number, others[-1]))
    if len(numbers) == 1 or not _is_counted(numbers):
        return False
    has_fractions = has_decimal_separator(others, ".,")
    if has_fractions and len(first) == 2:
        raise FileError(
            path,
            "the first row, 0 and 1, can be pandas' header or data; replace it with the names "
            "f0 and f1 if it is a header, or add those names above it if it is data",
        )
    if has_fractions or len(numbers) >= _MIN_NUMERIC_HEADER_LENGTH:
        return True
    is_binary = all(cell in ("0", "1", "-1") for row in others for cell in row)
    return is_binary and len(numbers) > 2


def _is_counted(numbers: Row) -> bool:
    return numbers == list(map(str, range(len(numbers))))


def _is_named_or_counted(row: Row) -> bool:
    """Tell a header with numbers from a data row whose image name is damaged."""
    return _has_role(row) or _is_counted(list(filter(is_number, row)))
