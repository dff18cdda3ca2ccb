"""Lists of different lengths in CSR form: list i is ``values[offsets[i]:offsets[i + 1]]``."""

from __future__ import annotations

import numpy as np

from chainer_reid._core import tuning
from chainer_reid._core.arrays import Array, Float64Array, IndexArray, get_array_module
from chainer_reid._core.jit import jit_kernel


def compute_offsets(lengths: Array) -> Array:
    xp = get_array_module(lengths)
    offsets = xp.zeros(len(lengths) + 1, np.int64)
    xp.cumsum(lengths, out=offsets[1:])
    return offsets


def compute_list_indices(offsets: Array) -> Array:
    """Return, for each value, the index of its list."""
    xp = get_array_module(offsets)
    if xp is np:
        return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    # CuPy 13 cannot repeat by an array of counts.
    return xp.searchsorted(offsets[1:], xp.arange(int(offsets[-1])), side="right")


def concatenate_ranges(starts: Array, lengths: Array) -> Array:
    """Concatenate ``range(start, start + length)`` for each start and length."""
    offsets = compute_offsets(lengths)
    shifts = (starts - offsets[:-1])[compute_list_indices(offsets)]
    return get_array_module(shifts).arange(len(shifts)) + shifts


@jit_kernel
def _sort_by_insertion(
    keys: Float64Array, values: IndexArray, offsets: IndexArray, max_length: int
) -> None:
    for i in range(len(offsets) - 1):
        start, stop = offsets[i], offsets[i + 1]
        if stop - start > max_length:
            continue
        for source in range(start + 1, stop):
            key, value, target = keys[source], values[source], source
            while target > start and (
                keys[target - 1] > key or (keys[target - 1] == key and values[target - 1] > value)
            ):
                keys[target], values[target] = keys[target - 1], values[target - 1]
                target -= 1
            keys[target], values[target] = key, value


@jit_kernel
def _permute_list(keys: Float64Array, values: IndexArray, order: IndexArray) -> bool:
    """Apply ``order`` in place, and return whether two adjacent keys are then equal."""
    old_keys, old_values = keys.copy(), values.copy()
    has_ties, previous_key = False, np.nan
    for target, source in enumerate(order):
        key = old_keys[source]
        keys[target], values[target] = key, old_values[source]
        has_ties |= key == previous_key
        previous_key = key
    return has_ties


def sort_lists(keys: Float64Array, values: IndexArray, offsets: IndexArray) -> None:
    """Sort each list in place, by key and then by value."""
    _sort_by_insertion(keys, values, offsets, tuning.MAX_INSERTION_SORT_LENGTH)
    for i in np.flatnonzero(offsets[1:] - offsets[:-1] > tuning.MAX_INSERTION_SORT_LENGTH):
        entries = slice(offsets[i], offsets[i + 1])
        list_keys, list_values = keys[entries], values[entries]
        # This argsort is vectorized, unlike the stable one, so only a list with ties uses lexsort.
        if _permute_list(list_keys, list_values, list_keys.argsort()):
            _permute_list(list_keys, list_values, np.lexsort((list_values, list_keys)))
