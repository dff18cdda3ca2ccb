"""Conversion of a table's cells, with errors that locate the invalid cell."""

from __future__ import annotations

import re

import numpy as np

from chainer_reid.io.errors import FileError
from chainer_reid.io.formats.interface import Table
from chainer_reid.io.formats.text_layout import is_number

_SAMPLE_ROWS = 64

#: Writing one column at a time would use a fraction of each cache line.
_COLUMNS_PER_COPY = 32

#: Also missing values, and numbers with a unit, a thousands separator or a typographic minus.
_NUMBER_LIKE = re.compile(r"\W{0,2}\d[\d\s,.']*(e\W?\d+)?\W?|#\S+|n/?a", re.IGNORECASE)


def find_empty_cells(column: np.ndarray) -> np.ndarray:
    """Flag the NaN entries of a column of any dtype."""
    return np.asarray(column != column, bool)


class CellReader:
    """Reads the rows of a table that have at least one value."""

    def __init__(self, table: Table) -> None:
        self.table = table
        total_count = len(table.columns[0])
        self.empty_rows = np.arange(0 if table.arrays else total_count)
        for column in table.columns:
            self.empty_rows = self.empty_rows[find_empty_cells(column[self.empty_rows])]
            if not len(self.empty_rows):
                break
        self._row_indices = np.delete(np.arange(total_count), self.empty_rows)
        self._rows = self._row_indices if len(self.empty_rows) else slice(None)
        self.row_count = len(self._row_indices)

    def check_no_missing_rows(self) -> None:
        """Raise if an empty row precedes a data row, whose index it would shift."""
        for row_index in self.empty_rows[self.empty_rows < self._row_indices[-1]][:1]:
            raise FileError(
                self.table.path,
                f"{self.table.locate_row(row_index)} has no values, which is how a row of NaN is "
                "saved; fill it, or delete it together with its labels",
            )

    def get_column(self, index: int) -> np.ndarray:
        """Return a column as it was parsed."""
        return self.table.columns[index][self._rows]

    def get_sample(self, index: int) -> list[str]:
        """Return the first values of a column of strings, and nothing for a numeric column."""
        if self.table.columns[index].dtype.kind in "fiu":
            return []
        return [str(cell).strip() for cell in self.get_column(index)[:_SAMPLE_ROWS] if cell == cell]

    def is_empty(self, index: int) -> bool:
        """Return whether a column has no value."""
        column = self.get_column(index)
        return column[0] != column[0] and bool(find_empty_cells(column).all())

    def is_numeric(self, index: int) -> bool:
        """Return whether a column contains numbers, even if some of its cells are invalid."""
        sample = self.get_sample(index)
        count = sum(bool(is_number(cell) or _NUMBER_LIKE.fullmatch(cell)) for cell in sample)
        return 4 * count >= len(sample)

    def read_labels(self, index: int, allow_empty: bool = False) -> np.ndarray:
        """Return a column as numbers if it is stored so, and otherwise as its cells are spelled."""
        column = self.get_column(index)
        if column.dtype.kind in "iu":
            return column
        column = self.table.read_strings(index)[self._rows]
        if column.dtype.kind == "f" and not find_empty_cells(column).any():
            return column  # a binary format's, whose dtype limits the labels
        strings = np.char.strip(np.where(find_empty_cells(column), "", column).astype(str))
        for row_index in () if allow_empty else np.flatnonzero(strings == "")[:1]:
            raise self._make_cell_error(row_index, index, "no value")
        return strings

    def read_matrix(self, indices: list[int]) -> np.ndarray:
        """Return columns as a C-contiguous matrix: float64, unless all are float32 or uint8."""
        dtypes = {self.table.columns[index].dtype.name for index in indices}
        dtype = dtypes.pop() if dtypes in ({"float32"}, {"uint8"}) else "float64"
        matrix = np.empty((self.row_count, len(indices)), dtype)
        for start in range(0, len(indices), _COLUMNS_PER_COPY):
            block = indices[start : start + _COLUMNS_PER_COPY]
            columns = [self._read_numbers(index, indices) for index in block]
            matrix[:, start : start + len(block)] = np.array(columns, dtype).T
        return matrix

    def _read_numbers(self, index: int, matrix_indices: list[int]) -> np.ndarray:
        column = self.get_column(index)
        if column.dtype.kind in "fiu":
            for row_index in np.flatnonzero(np.isnan(column))[:1]:
                raise self._make_cell_error(row_index, index, "no value")
            return column
        cells = self.read_labels(index).tolist()
        for row_index, cell in enumerate(cells):
            if not is_number(cell) or cell.lower().endswith("nan"):
                raise self._make_cell_error(row_index, index, repr(cell), ", which is not a number")
        has_commas, has_points = (any(mark in cell for cell in cells) for mark in ",.")
        # The parser converted the columns that have the table's decimal mark.
        dtypes = (self.table.columns[other].dtype for other in matrix_indices)
        has_other_mark = (has_commas or has_points) and any(d.kind == "f" for d in dtypes)
        if has_other_mark or (has_commas and has_points):
            cause = "has commas in numbers, and also decimal points"
            raise FileError(self.table.path, f"{cause} (column {index + 1}); use one of them")
        return np.array([float(cell.replace(",", ".")) for cell in cells])

    def _make_cell_error(self, row: int, column: int, value: str, suffix: str = "") -> FileError:
        if row == self.row_count - 1 and not suffix:
            suffix = "; is the file truncated?"
        position = self.table.locate_row(self._row_indices[row])
        return FileError(self.table.path, f"{position} has {value} in column {column + 1}{suffix}")
