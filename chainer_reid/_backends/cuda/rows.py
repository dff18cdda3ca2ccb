"""Embeddings in the form that the CUDA kernels read: resident on the GPU, or streamed to it."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from chainer_reid._backends.cuda.launch import (
    SCAN_LENGTH,
    Specialization,
    count_blocks,
    launch_kernel,
)
from chainer_reid._backends.cuda.memory import DeviceMemory
from chainer_reid._backends.cuda.structs import Rows
from chainer_reid._core.arrays import DeviceArray, IndexArray, get_float_dtype, to_host
from chainer_reid._core.partition import divide_up
from chainer_reid._core.row_reader import ArrayReader, RowReader
from chainer_reid._core.threads import get_num_threads
from chainer_reid._core.validation import check_finite, raise_invalid_row
from chainer_reid._distances.metrics import LANES


def get_kernel_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float16) if dtype.char == "e" else get_float_dtype(dtype)


def get_element_strides(array: DeviceArray) -> tuple[int, ...]:
    return tuple(stride // array.itemsize for stride in array.strides)


def validate_readers(memory: DeviceMemory, readers: list[RowReader], limit: float) -> None:
    """Check every value of the users' arrays, with at most one synchronization."""
    device_readers = []
    for reader in readers:
        if not isinstance(reader, ArrayReader) or reader.dtype.kind != "f":
            continue
        if isinstance(reader.array, np.ndarray):
            check_finite(reader.name, reader.array, limit, thread_count=get_num_threads())
        else:
            device_readers.append(reader)
    if not device_readers:
        return
    no_row = np.iinfo(np.int64).max
    first_invalid_rows = memory.xp.full(len(device_readers), no_row, np.int64)
    for index, reader in enumerate(device_readers):
        row_count, column_count = reader.array.shape
        launch_kernel(
            "screening.find_invalid_row",
            count_blocks(row_count * divide_up(column_count, SCAN_LENGTH), LANES),
            reader.array,
            row_count,
            column_count,
            *get_element_strides(reader.array),
            limit,
            first_invalid_rows[index:],
            specialization=Specialization(reader.dtype.char),
        )
    for reader, row in zip(device_readers, to_host(first_invalid_rows).tolist()):
        if row != no_row:
            raise_invalid_row(reader.name, row, to_host(reader.array[row]), limit)


class DeviceRows:
    def __init__(self, memory: DeviceMemory, reader: RowReader) -> None:
        self._memory, self.reader = memory, reader
        self.dtype = get_kernel_dtype(reader.dtype)
        self.row_bytes = reader.dimension_count * self.dtype.itemsize

    @cached_property
    def resident_rows(self) -> Rows | None:
        """All rows: in place, or as a copy if that is small enough. None if they are streamed."""
        reader = self.reader
        if (
            isinstance(reader, ArrayReader)
            and not isinstance(reader.array, np.ndarray)
            and reader.array.flags.c_contiguous
            and reader.dtype == self.dtype
        ):
            return Rows(reader.array, self._memory.upload_once(reader.included_indices))
        if len(reader) * self.row_bytes <= self._memory.max_buffer_bytes:
            return Rows(self.copy_rows(np.arange(len(reader))))
        return None

    def copy_rows(self, indices: IndexArray) -> DeviceArray:
        xp = self._memory.xp
        rows = xp.ascontiguousarray(self.reader.read_rows(indices, xp), self.dtype)
        # Otherwise the staging buffers of a long stream would accumulate in pinned memory.
        xp.cuda.get_current_stream().synchronize()
        return rows

    def load_range(self, start: int, stop: int) -> Rows:
        """Return rows that include this range."""
        return self.resident_rows or Rows(self.copy_rows(np.arange(start, stop)), None, start)
