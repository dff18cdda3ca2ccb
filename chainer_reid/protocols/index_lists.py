"""Conversion of users' lists of gallery indices, one list for each query."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from chainer_reid._core import csr
from chainer_reid._core.arrays import ArrayLike, HostArray, IndexArray, import_array, to_host
from chainer_reid._core.validation import check_length
from chainer_reid.protocols.pair_rule import IndexLists


def _as_indices(name: str, value: ArrayLike) -> IndexArray:
    indices = np.asarray(list(value) if isinstance(value, Set) else to_host(import_array(value)))
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        hint = "; convert a mask with numpy.flatnonzero" if indices.dtype == bool else ""
        raise ValueError(
            f"{name} must be a list of integer gallery indices, but its shape is {indices.shape} "
            f"and its dtype is {indices.dtype}{hint}"
        )
    return indices.astype(np.int64, copy=False)


def as_index_arrays(name: str, value: ArrayLike) -> HostArray:
    """Return an object array that holds one int64 vector for each query."""
    if isinstance(value, (Mapping, Set, str)) or not np.iterable(value):
        raise ValueError(
            f"{name} must be a sequence with one list of gallery indices for each query, "
            f"not a {type(value).__name__}"
        )
    return np.fromiter((_as_indices(f"{name}[{i}]", row) for i, row in enumerate(value)), object)


def build_index_lists(name: str, value: ArrayLike, shape: tuple[int, int]) -> IndexLists:
    """Validate the lists for a split of this shape. A repeated index counts once."""
    arrays, (query_count, gallery_count) = as_index_arrays(name, value), shape
    check_length(name, arrays, query_count, f"there are {query_count} queries")
    rows = np.repeat(np.arange(query_count), [len(array) for array in arrays])
    indices = np.concatenate(list(arrays))
    invalid = np.flatnonzero((indices < 0) | (indices >= gallery_count))
    if len(invalid):
        raise ValueError(
            f"{name}[{rows[invalid[0]]}] contains {indices[invalid[0]]}, but the gallery indices "
            f"are 0 to {gallery_count - 1}"
        )
    pairs = np.sort(rows * gallery_count + indices)
    rows, indices = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], gallery_count)
    offsets = csr.compute_offsets(np.bincount(rows, minlength=query_count))
    return IndexLists(offsets[:-1], offsets[1:], indices)
