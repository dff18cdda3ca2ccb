"""Embeddings in the form that the CPU kernels read. A large input is never copied whole."""

from __future__ import annotations

import numpy as np

from chainer_reid._core import tuning
from chainer_reid._core.arrays import HostArray, IndexArray, as_contiguous_float, get_float_dtype
from chainer_reid._core.row_reader import ArrayReader, RowReader
from chainer_reid._core.validation import check_finite


class KernelRows:
    def __init__(self, reader: RowReader, may_convert: bool = True) -> None:
        self.reader = reader
        self._array: HostArray | None = None
        self._array_indices: IndexArray | None = None
        if isinstance(reader, ArrayReader):
            array = reader.array
            is_readable = array.flags.c_contiguous and array.dtype == get_float_dtype(array.dtype)
            if is_readable or (may_convert and array.size <= tuning.MAX_CONVERTED_ELEMENTS):
                self._array = as_contiguous_float(array)
                self._array_indices = reader.included_indices
        elif len(reader) * reader.dimension_count <= tuning.MAX_CONVERTED_ELEMENTS:
            self._array = as_contiguous_float(reader.read_rows(np.arange(len(reader)), np))

    @property
    def is_resident(self) -> bool:
        """Whether :meth:`get_rows` copies nothing."""
        return self._array is not None

    def get_rows(self, indices: IndexArray) -> tuple[HostArray, IndexArray]:
        """Return an array that the kernels can read, and the indices of these rows in it."""
        if self._array is not None:
            return self._array, (
                indices if self._array_indices is None else self._array_indices[indices]
            )
        distinct, indices = np.unique(indices, return_inverse=True)
        return as_contiguous_float(self.reader.read_rows(distinct, np)), indices

    def check_finite(
        self, limit: float, indices: IndexArray | None = None, thread_count: int = 1
    ) -> None:
        """Raise unless the rows at ``indices``, or all of the user's, are under ``limit``."""
        if isinstance(self.reader, ArrayReader):
            array = self.reader.array if self._array is None else self._array
            indices = None if indices is None else self.reader.get_array_indices(indices)
            check_finite(self.reader.name, array, limit, indices, thread_count)

    def check_excluded(self, limit: float, thread_count: int) -> None:
        """Check the rows that no tile reads."""
        reader = self.reader
        if isinstance(reader, ArrayReader) and reader.included_indices is not None:
            is_excluded = np.ones(len(reader.array), bool)
            is_excluded[reader.included_indices] = False
            check_finite(
                reader.name, reader.array, limit, np.flatnonzero(is_excluded), thread_count
            )
