"""The sparse vectors of k-reciprocal re-ranking, built on the GPU."""

from __future__ import annotations

import numpy as np

from chainer_reid._backends.cuda.launch import count_blocks, launch_kernel
from chainer_reid._core import csr
from chainer_reid._core.arrays import DeviceArray, import_cupy
from chainer_reid._distances.sources import SparseRows


def _merge_lists(
    starts: DeviceArray, stops: DeviceArray, indices: DeviceArray, values: DeviceArray | None
) -> SparseRows:
    """Return, for each row of ``starts`` and ``stops``, the union of those ranges, with sums."""
    xp = import_cupy()
    lengths = xp.empty(len(starts), np.int64)

    def merge(*outputs: DeviceArray | None) -> None:
        arguments = *starts.shape, starts.copy(), stops, indices, values, lengths, *outputs
        launch_kernel("jaccard.merge_lists", count_blocks(len(starts)), *arguments)

    merge(None, None, None)
    offsets = csr.compute_offsets(lengths)
    size = int(offsets[-1])
    merged = SparseRows(offsets, xp.empty(size, np.int32), xp.empty(0 if values is None else size))
    merge(*merged)
    return merged


def expand_reciprocal_sets(
    neighbor_indices: DeviceArray, size: int, half_size: int
) -> tuple[DeviceArray, DeviceArray]:
    xp = import_cupy()
    neighbor_indices = xp.ascontiguousarray(neighbor_indices)
    item_count, member_stride = len(neighbor_indices), size + half_size
    members, counts = xp.empty(item_count * member_stride, np.int32), []
    for start, length in (0, size), (size, half_size):
        counts.append(xp.empty(item_count, np.int64))
        launch_kernel(
            "jaccard.list_reciprocal_neighbors",
            count_blocks(item_count),
            neighbor_indices,
            *neighbor_indices.shape,
            length,
            members[start:],
            member_stride,
            counts[-1],
        )
    starts, stops = (xp.empty((item_count, size + 1), np.int64) for _ in range(2))
    arguments = members, item_count, member_stride, size, *counts, starts, stops
    launch_kernel("jaccard.select_expansions", count_blocks(starts.size), *arguments)
    return _merge_lists(starts, stops, members, None)[:2]


def average_rows(vectors: SparseRows, row_indices: DeviceArray) -> SparseRows:
    row_indices = import_cupy().ascontiguousarray(row_indices)
    starts, stops = vectors.offsets[row_indices], vectors.offsets[row_indices + 1]
    offsets, indices, values = _merge_lists(starts, stops, vectors.indices, vectors.values)
    values *= 1 / row_indices.shape[1]
    return SparseRows(offsets, indices, values)


def transpose_rows(vectors: SparseRows, row_indices: DeviceArray) -> SparseRows:
    """Return the transpose of the matrix of these rows."""
    xp, starts = import_cupy(), vectors.offsets[row_indices]
    lengths = vectors.offsets[row_indices + 1] - starts
    entries = csr.concatenate_ranges(starts, lengths)
    columns = vectors.indices[entries]
    order = xp.argsort(columns, kind="stable")
    offsets = xp.searchsorted(columns[order], xp.arange(len(vectors.offsets), dtype=np.int32))
    rows = csr.compute_list_indices(csr.compute_offsets(lengths)).astype(np.int32)
    return SparseRows(offsets, rows[order], vectors.values[entries[order]])
