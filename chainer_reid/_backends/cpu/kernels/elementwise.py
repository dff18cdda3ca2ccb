"""The passes between a training batch's matrix products. Matrices are C-contiguous.

As array operations they would cost as much as the products.
"""

from __future__ import annotations

from numba import uint64

from chainer_reid._backends.cpu.kernels.simd import TRANSPOSE_WIDTH, transpose_block
from chainer_reid._core.arrays import BoolArray, HostArray, IndexArray
from chainer_reid._core.jit import jit_kernel


@jit_kernel
def add_terms(
    out: HostArray, factor: float, rows: HostArray, columns: HostArray, needs_recompute: BoolArray
) -> None:
    """Scale ``out``, add a term for each row and column, and flag what is not above a limit.

    ``rows`` is (2, N) and ``columns`` (2, M): the terms, and their parts of the limit.
    """
    scale = out.dtype.type(factor)
    for i in range(out.shape[0]):
        term, limit = rows[0, i], rows[1, i]
        for j in range(out.shape[1]):
            value = out[i, j] * scale + term + columns[0, j]
            out[i, j], needs_recompute[i, j] = value, not value > limit + columns[1, j]


@jit_kernel
def add_scaled_rows(
    out: HostArray, weights: HostArray, other: HostArray, other_weights: HostArray
) -> None:
    """Make each row of ``out`` a weighted sum of itself and that row of ``other``."""
    for i in range(out.shape[0]):
        weight, other_weight = weights[i], other_weights[i]
        for k in range(out.shape[1]):
            out[i, k] = out[i, k] * weight + other[i, k] * other_weight


@jit_kernel
def add_transpose(out: HostArray, square: HostArray) -> None:
    """Fill ``out`` with ``square + square.T``."""
    size = len(square)
    vectorized_length = size - size % TRANSPOSE_WIDTH
    for i in range(0, vectorized_length, TRANSPOSE_WIDTH):
        for j in range(0, vectorized_length, TRANSPOSE_WIDTH):
            transpose_block(out, square, i, j)
        for k in range(i, i + TRANSPOSE_WIDTH):
            for j in range(vectorized_length):
                out[k, j] += square[k, j]
    for i in range(vectorized_length, size):
        for j in range(size):
            out[i, j] = out[j, i] = square[i, j] + square[j, i]


@jit_kernel
def transpose_matrix(matrix: HostArray, out: HostArray) -> None:
    """Fill ``out`` with the transpose of the leading rows and columns of ``matrix``."""
    row_count, column_count = out.shape
    row_stop = row_count - row_count % TRANSPOSE_WIDTH
    column_stop = column_count - column_count % TRANSPOSE_WIDTH
    for i in range(0, row_stop, TRANSPOSE_WIDTH):
        for j in range(0, column_stop, TRANSPOSE_WIDTH):
            transpose_block(out, matrix, i, j)
    for i in range(row_count):
        for j in range(column_stop if i < row_stop else 0, column_count):
            out[i, j] = matrix[j, i]


@jit_kernel
def copy_upper_to_lower(out: HostArray) -> None:
    size = len(out)
    vectorized_length = size - size % TRANSPOSE_WIDTH
    for i in range(0, vectorized_length, TRANSPOSE_WIDTH):
        for j in range(0, i, TRANSPOSE_WIDTH):
            transpose_block(out, out, i, j)
    for i in range(size):
        for j in range(i - i % TRANSPOSE_WIDTH if i < vectorized_length else 0, i):
            out[i, j] = out[j, i]


@jit_kernel
def scatter_add_differences(
    out: HostArray,
    out_indices: IndexArray,
    weights: HostArray,
    a: HostArray,
    a_indices: IndexArray,
    b: HostArray,
    b_indices: IndexArray,
) -> None:
    """Add ``weights[p] * (a[a_indices[p]] - b[b_indices[p]])`` to ``out[out_indices[p]]``."""
    for p, weight in enumerate(weights):
        row, i, j = uint64(out_indices[p]), uint64(a_indices[p]), uint64(b_indices[p])
        for k in range(out.shape[1]):
            out[row, k] += weight * (a[i, k] - b[j, k])
