"""Kernels that prepare rows for the product, and fill tiles without one."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from chainer_reid._core.arrays import Float32Array, Float64Array, HostArray, IndexArray
from chainer_reid._core.jit import jit_kernel
from chainer_reid._distances.metrics import SAFE_NORM


@partial(jit_kernel, fastmath={"reassoc", "contract"})
def _compute_squared_norm(matrix: HostArray, i: int) -> float:
    total = 0.0
    for k in range(matrix.shape[1]):
        total += np.float64(matrix[i, k]) ** 2
    return total


@jit_kernel
def compute_squared_norms(array: HostArray, indices: IndexArray, norms: Float64Array) -> None:
    for row, index in enumerate(indices):
        norms[row] = _compute_squared_norm(array, index)


@jit_kernel
def center_rows(
    array: HostArray,
    indices: IndexArray,
    center: Float64Array,
    scale: float,
    is_normalized: bool,
    out: HostArray,
    norms: Float64Array,
) -> None:
    """Fill ``out`` with ``(row - center) * scale``, and ``norms`` with its squared norms.

    With ``is_normalized`` a row first gets unit length; if its norm is unsafe, the result is NaN.
    """
    for row, index in enumerate(indices):
        weight = 1.0
        if is_normalized:
            norm = _compute_squared_norm(array, index)
            weight = 1 / math.sqrt(norm) if 1 / SAFE_NORM < norm < SAFE_NORM else math.nan
        for k in range(len(center)):
            out[row, k] = (array[index, k] * weight - center[k]) * scale
        norms[row] = _compute_squared_norm(out, row)


@jit_kernel
def find_duplicate_rows(
    array: HostArray,
    indices: IndexArray,
    hashes: IndexArray,
    hash_table: IndexArray,
    representative_indices: IndexArray,
) -> bool:
    """Point each row at an earlier equal one, or at itself. Return whether any is a duplicate."""
    has_duplicates = False
    for row in range(len(indices)):
        slot = (hashes[row] ^ (hashes[row] >> 29)) % len(hash_table)
        other = hash_table[slot]
        k = 0
        if other < row and hashes[other] == hashes[row]:
            while k < array.shape[1] and array[indices[row], k] == array[indices[other], k]:
                k += 1
        if k == array.shape[1]:
            representative_indices[row], has_duplicates = other, True
        else:
            representative_indices[row] = hash_table[slot] = row
    return has_duplicates


@jit_kernel
def gather_block(
    matrix: HostArray, row_indices: IndexArray, column_indices: IndexArray, out: Float32Array
) -> None:
    for i in range(len(row_indices)):
        for j in range(len(column_indices)):
            out[i, j] = matrix[np.uint64(row_indices[i]), np.uint64(column_indices[j])]
