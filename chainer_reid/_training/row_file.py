"""An append-only file of float32 rows, which lets an interrupted computation continue."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import IO

import numpy as np

_DTYPE = np.dtype("<f4")
_BLOCK_BYTES = 1 << 24


class RowFile:
    """Rows after a header that identifies their inputs. Rows of other inputs are discarded.

    Args:
        file: A file in mode ``'a+b'``.
        header: The digest of everything that the rows depend on.
        column_count: The length of a row.
    """

    def __init__(self, file: IO[bytes], header: bytes, column_count: int) -> None:
        self._file, self._offset, self._column_count = file, len(header), column_count
        self._row_bytes = column_count * _DTYPE.itemsize
        file.seek(0)
        if file.read(len(header)) != header:
            file.truncate(0)
            file.write(header)
        self.row_count = (file.seek(0, os.SEEK_END) - self._offset) // self._row_bytes
        file.truncate(self._offset + self.row_count * self._row_bytes)  # an incomplete last row

    def append(self, rows: np.ndarray) -> None:
        self._file.write(rows.astype(_DTYPE).tobytes())
        self._file.flush()
        self.row_count += len(rows)

    def iterate_blocks(self) -> Iterator[np.ndarray]:
        """Yield all rows, a bounded number at a time."""
        self._file.seek(self._offset)
        while data := self._file.read(max(_BLOCK_BYTES // self._row_bytes, 1) * self._row_bytes):
            yield np.frombuffer(data, _DTYPE).reshape(-1, self._column_count)
