"""The sparse vectors of k-reciprocal re-ranking, built on the CPU."""

from __future__ import annotations

import numpy as np

from chainer_reid._backends.cpu.kernels import jaccard as kernels
from chainer_reid._core import csr
from chainer_reid._core.arrays import Float64Array, HostArray, IndexArray
from chainer_reid._core.partition import divide_up, split_by_count
from chainer_reid._core.threads import get_num_threads, map_parallel
from chainer_reid._distances.sources import SparseRows


def _allocate_rows(offsets: IndexArray, size: int, has_values: bool = True) -> SparseRows:
    return SparseRows(offsets, np.empty(size, np.int32), np.empty(size * has_values))


def _merge_lists(
    starts: IndexArray, stops: IndexArray, indices: HostArray, values: Float64Array
) -> SparseRows:
    """Return, for each row of ``starts`` and ``stops``, the union of those ranges, with sums."""
    count, thread_count = len(starts), get_num_threads()
    lengths = np.empty(count, np.int64)

    def merge_blocks(out: SparseRows) -> SparseRows:
        def merge_block(rows: slice) -> None:
            scratch = np.zeros(divide_up(count, 64), np.int64), np.zeros(count)
            block = out._replace(offsets=out.offsets[rows])
            kernels.merge_lists(
                starts[rows], stops[rows], indices, values, *scratch, lengths[rows], block
            )

        map_parallel(
            merge_block, split_by_count(count, min(thread_count, 1 + count // 2048)), thread_count
        )
        return out

    merge_blocks(_allocate_rows(np.empty(0, np.int64), 0))
    offsets = csr.compute_offsets(lengths)
    return merge_blocks(_allocate_rows(offsets, offsets[-1], len(values) > 0))


def expand_reciprocal_sets(
    neighbor_indices: IndexArray, size: int, half_size: int
) -> tuple[IndexArray, HostArray]:
    neighbor_indices, count = np.ascontiguousarray(neighbor_indices), len(neighbor_indices)
    members, counts = np.empty((count, size + half_size), np.int32), np.empty((2, count), np.int64)
    kernels.list_reciprocal_neighbors(neighbor_indices, size, members, 0, counts[0])
    kernels.list_reciprocal_neighbors(neighbor_indices, half_size, members, size, counts[1])
    starts, stops = np.zeros((2, count, size + 1), np.int64)
    kernels.select_expansions(members, counts, np.full(count, -1, np.int64), starts, stops)
    return _merge_lists(starts, stops, members.ravel(), np.empty(0))[:2]


def average_rows(vectors: SparseRows, row_indices: IndexArray) -> SparseRows:
    row_indices = np.ascontiguousarray(row_indices)
    starts, stops = vectors.offsets[row_indices], vectors.offsets[row_indices + 1]
    sums = _merge_lists(starts, stops, vectors.indices, vectors.values)
    np.multiply(sums.values, 1 / row_indices.shape[1], out=sums.values)
    return sums


def transpose_rows(vectors: SparseRows, row_indices: IndexArray) -> SparseRows:
    size = int((vectors.offsets[row_indices + 1] - vectors.offsets[row_indices]).sum())
    transposed = _allocate_rows(np.zeros(len(vectors.offsets) + 1, np.int64), size)
    kernels.transpose_rows(vectors, row_indices, transposed)
    return transposed._replace(offsets=transposed.offsets[:-1])
