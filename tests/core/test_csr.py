"""Sorting CSR lists, against Python's sort of tuples."""

import numpy as np
import pytest

from chainer_reid._core import csr, tuning


@pytest.mark.parametrize("distinct_key_count", [1, 50, 10**9])
def test_sort_lists_tied_keys_are_ordered_by_value(distinct_key_count):
    random, threshold = np.random.default_rng(0), tuning.MAX_INSERTION_SORT_LENGTH
    offsets = csr.compute_offsets(np.array([0, 1, threshold, threshold + 1, 0, 5 * threshold]))
    keys = random.integers(distinct_key_count, size=offsets[-1]).astype(np.float64)
    values = random.permutation(offsets[-1]).astype(np.int64)
    list_indices = csr.compute_list_indices(offsets)
    expected = sorted(zip(list_indices, keys, values))
    csr.sort_lists(keys, values, offsets)
    assert list(zip(list_indices, keys, values)) == expected
