"""Parquet tables, parsed by pyarrow. A column of lists is a matrix."""

from __future__ import annotations

from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from chainer_reid.io.errors import FileError
from chainer_reid.io.formats.checks import check_size_limit, translate_errors
from chainer_reid.io.formats.extras import import_extra
from chainer_reid.io.formats.interface import ArrayReaders, Table

if TYPE_CHECKING:
    import pyarrow
    import pyarrow.parquet

_FORMAT_NAME = "a Parquet"
_FOUR_BYTE_TYPES = ("FLOAT", "INT32")


def parse_parquet(path: Path) -> Table | ArrayReaders:
    """Read the scalar columns. Lists and binary values, such as images, are read on demand."""
    library = import_extra(path, "pyarrow.parquet", "parquet")
    with translate_errors(path, _FORMAT_NAME), library.ParquetFile(path) as file:
        byte_counts = _count_bytes(file.metadata)
        types = dict(_flatten_fields(file.schema_arrow))
        if not (types and file.metadata.num_rows):
            raise FileError(path, "is empty: it has no data rows")
        names = [name for name, data_type in types.items() if _is_scalar(data_type)]
        check_size_limit(path, sum(byte_counts[name] for name in names), "columns")
        columns = _read_columns(file, names)
        values = [_convert_scalars(column) for column in columns]

    def read_array(name: str) -> np.ndarray:
        leaves = (leaf for leaf in byte_counts if f"{leaf}.".startswith(f"{name}."))
        check_size_limit(path, sum(byte_counts[leaf] for leaf in leaves), f"a column {name!r}")
        with translate_errors(path, _FORMAT_NAME), library.ParquetFile(path) as file:
            return _convert_lists(path, name, _read_columns(file, [name])[0])

    def read_labels(index: int) -> np.ndarray:
        # An integer column with nulls was converted to floats, which can lose digits.
        return _convert_strings(columns[index]) if columns[index].null_count else values[index]

    arrays: ArrayReaders = {name: partial(read_array, name) for name in types if name not in names}
    if not names:
        return {"": next(iter(arrays.values()))} if len(arrays) == 1 else arrays
    return Table(path, names, values, read_labels, lambda row: f"row {row + 1}", arrays=arrays)


def _count_bytes(metadata: pyarrow.parquet.FileMetaData) -> Counter[str]:
    """Return the decoded size of each leaf column, from the footer."""
    byte_counts: Counter[str] = Counter()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            item_size = 4 if chunk.physical_type in _FOUR_BYTE_TYPES else 8
            byte_count = max(chunk.num_values * item_size, chunk.total_uncompressed_size)
            byte_counts[chunk.path_in_schema] += byte_count
    return byte_counts


def _flatten_fields(
    fields: pyarrow.Schema | pyarrow.StructType, prefix: str = ""
) -> list[tuple[str, pyarrow.DataType]]:
    import pyarrow

    types: list[tuple[str, pyarrow.DataType]] = []
    for field in fields:
        name = prefix + field.name
        is_struct = pyarrow.types.is_struct(field.type)
        types += _flatten_fields(field.type, f"{name}.") if is_struct else [(name, field.type)]
    return types


def _is_scalar(data_type: pyarrow.DataType) -> bool:
    from pyarrow import types

    data_type = getattr(data_type, "storage_type", data_type)
    binary_checks = (types.is_binary, types.is_large_binary, types.is_fixed_size_binary)
    return not (data_type.num_fields or any(check(data_type) for check in binary_checks))


def _read_columns(file: pyarrow.parquet.ParquetFile, names: list[str]) -> list[pyarrow.Array]:
    table = file.read(names)
    while any(name not in table.column_names for name in names):
        table, previous = table.flatten(), table
        if table.column_names == previous.column_names:
            break
    columns = [table[name].combine_chunks() for name in names]
    return [getattr(column, "storage", column) for column in columns]


def _convert_strings(column: pyarrow.Array) -> np.ndarray:
    cells = column.to_pylist()
    return np.array([np.nan if cell is None else str(cell) for cell in cells], object)


def _convert_scalars(column: pyarrow.Array) -> np.ndarray:
    from pyarrow import types

    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if types.is_integer(column.type) or types.is_floating(column.type):
        return column.to_numpy(zero_copy_only=False)
    return _convert_strings(column)


def _convert_lists(path: Path, name: str, column: pyarrow.Array) -> np.ndarray:
    from pyarrow import compute

    shape = [len(column)]
    while column.type.num_fields:
        lengths = compute.list_value_length(column).fill_null(0).to_numpy()
        for index in np.flatnonzero((lengths != lengths[0]) | (lengths == 0))[:1]:
            row = index * shape[0] // len(lengths) + 1
            cause = f"row {row} has {lengths[index]} values in {name!r}"
            raise FileError(path, f"{cause}; every row needs one list of the same length")
        shape.append(lengths[0])
        column = column.flatten()
    values = column.to_numpy(zero_copy_only=False).reshape(shape)
    # Models return a batch of one item, which is often stored as it is.
    return values[:, 0] if len(shape) == 3 and shape[1] == 1 else values
