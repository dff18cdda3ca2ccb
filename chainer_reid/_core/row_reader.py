"""Row access to embeddings where the user keeps them: on a GPU, in memory or in a mapped file."""

from __future__ import annotations

from types import ModuleType
from typing import Any, Union

import numpy as np

from chainer_reid._core.arrays import Array, IndexArray, get_array_module, to_host


class ArrayReader:
    """The rows ``included_indices`` (all, if None) of the argument ``name``."""

    def __init__(self, name: str, array: Array, included_indices: IndexArray | None = None) -> None:
        self.name, self.array, self.included_indices = name, array, included_indices
        self.dimension_count: int = array.shape[1]
        self.dtype: np.dtype[Any] = array.dtype

    def __len__(self) -> int:
        return len(self.array if self.included_indices is None else self.included_indices)

    def get_array_indices(self, indices: IndexArray) -> IndexArray:
        return indices if self.included_indices is None else self.included_indices[indices]

    def read_rows(self, indices: IndexArray, xp: ModuleType) -> Array:
        """Return these rows, not converted, as an array of ``xp``."""
        indices = self.get_array_indices(indices)
        if len(indices) and (indices[1:] - indices[:-1] == 1).all():
            rows = self.array[int(indices[0]) : int(indices[-1]) + 1]
        else:
            rows = self.array[get_array_module(self.array).asarray(indices)]
        if xp is np:
            return to_host(rows)
        return xp.asarray(rows.astype(np.float64) if rows.dtype.itemsize > 8 else rows)


class ConcatenatedReader:
    """The rows of several readers, which are already validated, reordered by ``order``."""

    def __init__(self, readers: list[RowReader], order: IndexArray) -> None:
        self._readers, self._order = readers, order
        self.dimension_count: int = readers[0].dimension_count
        self.dtype: np.dtype[Any] = np.result_type(*(reader.dtype for reader in readers))

    def __len__(self) -> int:
        return len(self._order)

    def read_rows(self, indices: IndexArray, xp: ModuleType) -> Array:
        indices = self._order[indices]
        dtype = np.float64 if self.dtype.itemsize > 8 else self.dtype
        rows = xp.empty((len(indices), self.dimension_count), dtype)
        for reader in self._readers:
            selected = np.flatnonzero((indices >= 0) & (indices < len(reader)))
            # CuPy's cast would flush subnormal values.
            if reader.dtype == np.float32 and dtype == np.float64:
                block = xp.asarray(reader.read_rows(indices[selected], np).astype(dtype))
            else:
                block = reader.read_rows(indices[selected], xp)
            rows[xp.asarray(selected)] = block
            indices = indices - len(reader)
        return rows


class BitReader:
    """The rows of a reader of packed bits, with a float16 0 or 1 for each bit."""

    def __init__(self, reader: RowReader) -> None:
        self._reader = reader
        self.dimension_count: int = 8 * reader.dimension_count
        self.dtype: np.dtype[Any] = np.dtype(np.float16)

    def __len__(self) -> int:
        return len(self._reader)

    def read_rows(self, indices: IndexArray, xp: ModuleType) -> Array:
        bits = xp.unpackbits(self._reader.read_rows(indices, xp).ravel())
        return bits.reshape(len(indices), -1).astype(self.dtype)


RowReader = Union[ArrayReader, ConcatenatedReader, BitReader]
