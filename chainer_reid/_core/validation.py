"""Checks on users' arrays and options, made once at the public entry points."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Collection, Sized
from typing import NoReturn

import numpy as np

from chainer_reid._core import tuning
from chainer_reid._core.arrays import (
    Array,
    ArrayLike,
    HostArray,
    IndexArray,
    get_array_module,
    import_array,
)
from chainer_reid._core.partition import split_by_count, split_by_size
from chainer_reid._core.threads import map_parallel, raise_if_cancelled

#: The error bound of a matrix product needs ``dimension_count * 2**-23`` well under 1.
MAX_DIMENSIONS = 1 << 20


class NoMatchError(ValueError):
    """No query has a match, so there is nothing to score."""


class NonFiniteError(ValueError):
    """An input contains NaN, an infinity, or a value whose square overflows."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def validate_positive_integer(name: str, value: object) -> int:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 1:
        raise ValueError(f"{name} must be an integer of at least 1, not {value!r}")
    return int(value)


def check_length(name: str, labels: Sized, length: int, expected: str) -> None:
    if len(labels) != length:
        raise ValueError(f"{name} has {len(labels)} entries but {expected}")


def check_unmasked(name: str, value: ArrayLike) -> None:
    if "numpy.ma" in sys.modules and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; remove or fill them")


def as_matrix(name: str, value: ArrayLike, layout: str = "(items, dimensions)") -> Array:
    """Return ``value`` as a 2-D NumPy or CuPy array of real numbers, without a copy if possible."""
    check_unmasked(name, value)
    try:
        array = import_array(value)
        array = np.asarray(array) if get_array_module(array) is np else array
        if array.dtype == object and array.size == len(array) > 0 and np.ndim(array.flat[0]):
            array = np.asarray(import_array(array.ravel().tolist()))  # a column of vectors
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} cannot be read as an array of shape {layout}: {error}") from None
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}")
    if array.ndim != 2:
        raise ValueError(f"{name} must have shape {layout}, but its shape is {array.shape}")
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{name} must contain real numbers, but its dtype is {array.dtype}")
    return array


def as_embeddings(query: ArrayLike, gallery: ArrayLike | None) -> tuple[Array, Array]:
    """Return both sets as matrices of equal width. Without a gallery, return the queries twice."""
    query = as_matrix("query", query)
    gallery = query if gallery is None else as_matrix("gallery", gallery)
    check_dimension_counts({"query": query.shape, "gallery": gallery.shape})
    return query, gallery


def check_dimension_counts(shapes: dict[str, tuple[int, ...]]) -> None:
    (first_name, (_, dimension_count)), *others = shapes.items()
    for name, shape in others:
        if shape[1] != dimension_count:
            raise ValueError(
                f"{first_name} has {dimension_count} dimensions but {name} has {shape[1]}; "
                f"their shapes are {shapes[first_name]} and {shape}"
            )
    if dimension_count > MAX_DIMENSIONS:
        raise ValueError(
            f"{first_name} has {dimension_count} dimensions; the limit is {MAX_DIMENSIONS}"
        )


def _is_within_limit(block: HostArray, limit: float) -> bool:
    if block.dtype == np.float16:  # NumPy's minimum is slow for it, so test the exponent bits
        return bool((block.view(np.uint16) & 0x7FFF).max() < 0x7C00)
    return -limit < float(block.min()) and float(block.max()) < limit


def check_finite(
    name: str,
    array: HostArray,
    limit: float = math.inf,
    row_indices: IndexArray | None = None,
    thread_count: int = 1,
) -> None:
    """Check ``array``, or only some rows. The error names the whole array's first invalid row."""
    if array.dtype.kind != "f":
        return
    row_count = len(array if row_indices is None else row_indices)
    blocks = split_by_size(row_count, tuning.CHUNK_ELEMENTS // 4 // array.shape[1])

    def find_invalid_block(block_range: slice) -> slice | None:
        for block in blocks[block_range]:
            raise_if_cancelled()
            if not _is_within_limit(
                array[block if row_indices is None else row_indices[block]], limit
            ):
                return block
        return None

    tasks = split_by_count(len(blocks), min(thread_count, 1 + len(blocks) // 8))
    block = next(filter(None, map_parallel(find_invalid_block, tasks, thread_count)), None)
    if block is None:
        return
    if row_indices is not None:
        check_finite(name, array, limit)
    index = next(i for i in range(block.start, block.stop) if not _is_within_limit(array[i], limit))
    raise_invalid_row(name, index, array[index], limit)


def raise_invalid_row(name: str, index: int, row: HostArray, limit: float) -> NoReturn:
    value = next(value for value in map(float, row.tolist()) if not abs(value) < limit)
    if math.isfinite(value):
        raise NonFiniteError(f"{name} has {value:g} in row {index}; the limit is {limit:g}")
    cause = "NaN" if math.isnan(value) else "an infinity"
    raise NonFiniteError(f"{name} has {cause} in row {index}; every value must be finite")
