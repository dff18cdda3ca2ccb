"""Division of an index range into consecutive slices."""

from __future__ import annotations

import numpy as np

from chainer_reid._core.arrays import IndexArray


def _get_bounds(index_range: int | slice) -> tuple[int, int]:
    if isinstance(index_range, slice):
        return index_range.start, index_range.stop
    return 0, index_range


def divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(value: int, multiple: int) -> int:
    return divide_up(value, multiple) * multiple


def list_indices(index_range: int | slice) -> IndexArray:
    return np.arange(*_get_bounds(index_range), dtype=np.int64)


def split_by_count(index_range: int | slice, count: int) -> list[slice]:
    """Divide ``index_range`` into at most ``count`` non-empty slices of nearly equal length."""
    start, stop = _get_bounds(index_range)
    count = min(count, stop - start)
    bounds = [start + (stop - start) * i // max(count, 1) for i in range(count + 1)]
    return list(map(slice, bounds, bounds[1:]))


def split_by_size(index_range: int | slice, max_size: int) -> list[slice]:
    """Divide ``index_range`` evenly into slices of at most ``max_size`` indices."""
    start, stop = _get_bounds(index_range)
    return split_by_count(index_range, divide_up(stop - start, max(max_size, 1)))


def split_by_weight(weights: IndexArray, budget: int) -> list[slice]:
    """Divide ``weights`` into slices that each sum to about ``budget``, or have one entry."""
    total = int(weights.sum())
    if total <= budget:
        return split_by_count(len(weights), 1)
    slice_indices = (np.cumsum(weights) - 1) * divide_up(total, budget) // total
    bounds = [0, *(np.flatnonzero(np.diff(slice_indices)) + 1).tolist(), len(weights)]
    return list(map(slice, bounds, bounds[1:]))
