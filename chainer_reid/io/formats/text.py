"""Delimited UTF-8 text, parsed by pandas."""

from __future__ import annotations

import csv
import io
import itertools
import re
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from chainer_reid.io.errors import FileError
from chainer_reid.io.field_names import parse_column_name
from chainer_reid.io.formats.interface import Table
from chainer_reid.io.formats.text_layout import (
    Layout,
    has_decimal_separator,
    infer_layout,
    is_number,
)

MAX_TEXT_BYTES = 4 << 30

_MAX_SAMPLE_LINES = 40
_MIN_SAMPLE_LINES = 6
_SAMPLE_CHARACTERS = 1 << 16
_BLOCK_BYTES = 1 << 20

#: What pandas' ``skiprows`` skips reliably: it interprets quotes, and mishandles a bare CR.
_PLAIN_PREAMBLE = re.compile(r'([^"\r\n]*\r?\n)?')

Opener = Callable[[], IO[bytes]]


def parse_text(path: Path, delimiter: str | None = None) -> Table:
    """Parse a table whose layout is inferred from its first lines, except a given delimiter."""
    open_stream = _make_opener(path)
    with _translate_errors(path):
        line_numbers, lines = _read_sample(path, open_stream)
        layout = infer_layout(path, lines, delimiter)
    first_row = layout.title_line_count + (layout.header is not None)
    if not any(map(any, layout.rows)):
        raise FileError(path, "is empty: it has no data rows")
    skipped_line_count = line_numbers[first_row] - 1
    header = layout.header or []
    column_count = max(len(header), *map(len, layout.rows))

    def read_columns(**options: Any) -> list[np.ndarray]:
        with _translate_errors(path):
            return _read_columns(
                path, open_stream, layout, skipped_line_count, column_count, options
            )

    def locate_row(row_index: int) -> str:
        with closing(_iterate_lines(open_stream, layout.delimiter)) as numbered_lines:
            numbers = (number for number, _ in numbered_lines if number > skipped_line_count)
            return f"line {next(itertools.islice(numbers, row_index, None), '?')}"

    string_indices = _find_string_columns(layout)
    columns = read_columns(dtype=dict.fromkeys(string_indices, object) or None)

    def read_strings(index: int) -> np.ndarray:
        if index in string_indices or _has_only_strings(columns[index]):
            return columns[index]
        return read_columns(dtype=object, usecols=[index])[0]

    for column in columns[len(header) :] if header else ():
        for row_index in np.flatnonzero(column == column)[:1]:
            raise FileError(
                path,
                f"{locate_row(row_index)} has more cells than the header's {len(header)}; a table "
                "needs rows of equal length, so quote any cell that contains the delimiter",
            )
    header = header + [""] * (column_count - len(header))
    titles = tuple(lines[: layout.title_line_count])
    return Table(path, header, columns, read_strings, locate_row, titles)


def _make_opener(path: Path) -> Opener:
    def open_file() -> IO[bytes]:
        return path.open("rb")

    open_stream: Opener = open_file
    byte_count = path.stat().st_size
    if not path.is_file():  # a pipe can be read only once
        block_limit = MAX_TEXT_BYTES // _BLOCK_BYTES + 1
        with open_stream() as stream:
            content = b"".join(itertools.islice(_iterate_blocks(stream), block_limit))
        open_stream, byte_count = partial(io.BytesIO, content), len(content)
    if byte_count > MAX_TEXT_BYTES:
        limit = MAX_TEXT_BYTES >> 30
        raise FileError(path, f"is over the limit of {limit} GiB for text; save it as .npy")
    with open_stream() as stream:  # pandas would silently end a cell at a NUL byte
        if any(b"\0" in block for block in _iterate_blocks(stream)):
            raise FileError(path, "has NUL bytes: it is damaged or not UTF-8; save it as UTF-8")
    return open_stream


def _iterate_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, _BLOCK_BYTES), b"")


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except UnicodeDecodeError:
        remedy = "save it as UTF-8, or give it its format's suffix"
        raise FileError(path, f"is not UTF-8 text; {remedy}") from None
    except (ValueError, csv.Error) as error:
        cause = f"is not one table with rows of equal length ({str(error).strip()})"
        raise FileError(path, cause) from None


def _iterate_lines(open_stream: Opener, delimiter: str) -> Generator[tuple[int, str], None, None]:
    """Yield the non-blank lines with their numbers, from 1."""
    whitespace = " \t\n".replace(delimiter, "")
    with io.TextIOWrapper(open_stream(), "utf-8-sig") as stream:
        for number, line in enumerate(stream, 1):
            if line.strip(whitespace):
                yield number, line.strip(" \n")


def _read_sample(path: Path, open_stream: Opener) -> tuple[list[int], list[str]]:
    line_numbers, lines, character_count = [], [], 0
    with closing(_iterate_lines(open_stream, ",")) as numbered_lines:
        for number, line in itertools.islice(numbered_lines, _MAX_SAMPLE_LINES):
            line_numbers.append(number)
            lines.append(line)
            character_count += len(line)
            if character_count > _SAMPLE_CHARACTERS and len(lines) >= _MIN_SAMPLE_LINES:
                break
    if not lines:
        raise FileError(path, "is empty")
    return line_numbers, lines


def _find_string_columns(layout: Layout) -> set[int]:
    """Find the labels that would be parsed as floats, which lose their spelling."""
    cells = enumerate(zip(layout.header or (), next(filter(any, layout.rows))))
    return {
        index
        for index, (name, cell) in cells
        if parse_column_name(name) and is_number(cell) and not cell.lstrip("-").isdecimal()
    }


def _has_only_strings(column: np.ndarray) -> bool:
    from pandas.api.types import infer_dtype

    return bool(infer_dtype(column, skipna=True) == "string")


def _read_preamble(open_stream: Opener, line_count: int) -> str:
    with io.TextIOWrapper(open_stream(), "utf-8", newline="") as stream:
        return "".join(itertools.islice(stream, line_count))


def _read_columns(
    path: Path,
    open_stream: Opener,
    layout: Layout,
    skipped_line_count: int,
    column_count: int,
    options: dict[str, Any],
) -> list[np.ndarray]:
    import pandas

    has_commas = layout.delimiter != "," and has_decimal_separator(layout.rows, ",")
    # Since 3.1 the default converter rounds correctly.
    if tuple(map(int, pandas.__version__.split(".")[:2])) < (3, 1):
        options = options | {"float_precision": "round_trip"}
    with open_stream() as stream, warnings.catch_warnings():
        # Callers locate the cell that gives a column mixed types.
        warnings.simplefilter("ignore", pandas.errors.DtypeWarning)
        preamble = _read_preamble(open_stream, skipped_line_count)
        stream.seek(len(preamble.encode()))
        # pandas parses on several threads only if it is given a path.
        use_path = path.is_file() and _PLAIN_PREAMBLE.fullmatch(preamble)
        frame = pandas.read_csv(
            path.absolute() if use_path else stream,
            skiprows=skipped_line_count if use_path else 0,
            compression=None,
            sep=layout.delimiter,
            decimal="," if has_commas else ".",
            names=range(column_count),
            na_values=[""],
            keep_default_na=False,
            skipinitialspace=True,
            **options,
        )
    return [column.to_numpy() for _, column in frame.items()]
