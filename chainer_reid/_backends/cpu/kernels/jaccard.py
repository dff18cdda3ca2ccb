"""Kernels for the sparse vectors of re-ranking. ``jaccard.cu`` is the CUDA counterpart."""

from __future__ import annotations

from functools import partial

import numpy as np
from numba import uint64

from chainer_reid._backends.cpu.kernels.simd import count_trailing_zeros
from chainer_reid._core.arrays import Float32Array, Float64Array, HostArray, IndexArray
from chainer_reid._core.jit import jit_kernel
from chainer_reid._distances.sources import SparseRows

_MAX_FLOAT32 = np.finfo(np.float32).max


@partial(jit_kernel, _nrt=False)
def list_reciprocal_neighbors(
    neighbors: IndexArray, size: int, members: HostArray, first_column: int, counts: IndexArray
) -> None:
    """Write the reciprocal ones of each item's first ``size`` neighbors to ``members``."""
    for i in range(len(neighbors)):
        count = 0
        for neighbor in neighbors[i, :size]:
            is_reciprocal = False
            for rank in range(size):
                is_reciprocal |= neighbors[uint64(neighbor), rank] == i
            members[i, first_column + count] = neighbor
            count += is_reciprocal
        counts[i] = count


@partial(jit_kernel, _nrt=False)
def select_expansions(
    members: HostArray,
    counts: IndexArray,
    owners: IndexArray,
    starts: IndexArray,
    stops: IndexArray,
) -> None:
    """Fill ``starts`` and ``stops``, (N, size + 1) zeros, with the ranges of ``members`` to unite.

    A row of ``members`` has the full set, and from column ``size`` on the half set. ``counts`` is
    (2, N), and ``owners`` is scratch space that holds -1.
    """
    size, stride = starts.shape[1] - 1, members.shape[1]
    for i in range(len(members)):
        full = members[i, : counts[0, i]]
        starts[i, size], stops[i, size] = i * stride, i * stride + len(full)
        for member in full:
            owners[member] = i
        for slot, member in enumerate(full):
            overlap, length = 0, counts[1, member]
            for other in members[member, size : size + length]:
                overlap += owners[other] == i
            if 3 * overlap > 2 * length:
                starts[i, slot] = member * stride + size
                stops[i, slot] = starts[i, slot] + length


@partial(jit_kernel, _nrt=False)
def merge_lists(
    starts: IndexArray,
    stops: IndexArray,
    indices: HostArray,
    values: Float64Array,
    bitmap: IndexArray,
    sums: Float64Array,
    lengths: IndexArray,
    out: SparseRows,
) -> None:
    """Unite each row's ranges of ``indices``, and sum their values, if any, in the ranges' order.

    ``bitmap`` and ``sums`` are zeros. If ``out`` has no offsets, only ``lengths`` is written.
    """
    has_values = len(values) > 0 and len(out.offsets) > 0
    for row in range(len(starts)):
        for slot in range(starts.shape[1]):
            for entry in range(uint64(starts[row, slot]), uint64(stops[row, slot])):
                index = uint64(indices[entry])
                bitmap[index >> uint64(6)] |= 1 << np.int64(index & uint64(63))
                if has_values:
                    sums[index] += values[entry]
        length = 0
        for word, mask in enumerate(bitmap):
            while mask:
                index = uint64(64 * word + count_trailing_zeros(mask))
                mask &= mask - 1
                bitmap[word] = 0
                if len(out.offsets):
                    out.indices[out.offsets[row] + length] = index
                if has_values:
                    out.values[out.offsets[row] + length], sums[index] = sums[index], 0.0
                length += 1
        lengths[row] = length


@partial(jit_kernel, _nrt=False)
def transpose_rows(vectors: SparseRows, row_indices: IndexArray, out: SparseRows) -> None:
    """Fill ``out`` with the transpose of these rows. Its offsets are zeros, with one extra."""
    offsets, indices, values = vectors
    for row in row_indices:
        for index in indices[offsets[row] : offsets[row + 1]]:
            out.offsets[index + 2] += 1
    for index in range(2, len(out.offsets)):
        out.offsets[index] += out.offsets[index - 1]
    for column, row in enumerate(row_indices):
        for entry in range(offsets[row], offsets[row + 1]):
            target = out.offsets[indices[entry] + 1]
            out.indices[target], out.values[target] = column, values[entry]
            out.offsets[indices[entry] + 1] += 1


@jit_kernel
def compute_pair_intersections(
    vectors: SparseRows, a_indices: IndexArray, b_indices: IndexArray, out: Float64Array
) -> None:
    """Fill ``out`` with the sum of the minima of each pair of vectors."""
    offsets, indices, values = vectors
    for pair in range(len(out)):
        p, p_stop = uint64(offsets[a_indices[pair]]), uint64(offsets[a_indices[pair] + 1])
        q, q_stop = uint64(offsets[b_indices[pair]]), uint64(offsets[b_indices[pair] + 1])
        total = 0.0
        while p < p_stop and q < q_stop:
            left, right = indices[p], indices[q]
            total += min(values[p], values[q]) * (left == right)
            p += uint64(left <= right)
            q += uint64(right <= left)
        out[pair] = total


@partial(jit_kernel, _nrt=False)
def blend_tile(
    tile_values: Float32Array,
    row_lower: Float32Array,
    column_lower: Float32Array,
    factors: Float32Array,
    weight: float,
    exponent: int,
    vectors: SparseRows,
    row_indices: IndexArray,
    transposed_columns: SparseRows,
    intersections: Float64Array,
) -> None:
    """Turn a tile of base distances into lower bounds on the re-ranked ones.

    ``factors`` normalizes each row, and ``intersections`` holds a zero for each column.
    """
    offsets, indices, values = vectors
    column_offsets, column_indices, column_values = transposed_columns
    base_weight, jaccard_weight, one = np.float32(weight), np.float32(1 - weight), np.float32(1)
    for i, row in enumerate(row_indices):
        for p in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            index, value = uint64(indices[p]), values[p]
            for q in range(
                uint64(column_offsets[index]), uint64(column_offsets[index + uint64(1)])
            ):
                intersections[uint64(column_indices[q])] += min(value, column_values[q])
        term, factor = row_lower[i], factors[i]
        for j in range(len(column_lower)):
            lower_bound = tile_values[i, j] + column_lower[j] + term
            normalized = min(max(lower_bound, np.float32(0)), _MAX_FLOAT32) * factor
            normalized *= normalized if exponent == 2 else one
            intersection = np.float32(intersections[j])
            jaccard = one - intersection / (np.float32(2) - intersection)
            tile_values[i, j] = jaccard_weight * jaccard + base_weight * normalized
            intersections[j] = 0.0
