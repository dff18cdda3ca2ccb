"""The exact distances of docs/engine.md. ``exact_distances.cuh`` is the CUDA counterpart."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from chainer_reid._backends.cpu.kernels.simd import (
    broadcast_scalar,
    load_lanes,
    prefetch_row,
    reduce_lanes,
)
from chainer_reid._core.arrays import Float64Array, HostArray, IndexArray
from chainer_reid._core.jit import jit_kernel, jit_subroutine
from chainer_reid._distances import metrics
from chainer_reid._distances.metrics import LANES, NEARLY_PARALLEL, SAFE_NORM

#: A row is requested from memory this many pairs before it is read.
_PREFETCH_DISTANCE = 2


@partial(jit_subroutine, forceinline=True, _nrt=False)
def _prefetch_later_row(matrix: HostArray, indices: IndexArray, pair: int) -> None:
    row = indices[min(pair + _PREFETCH_DISTANCE, len(indices) - 1)]
    # In a sequential scan, software prefetches slow the hardware prefetcher down.
    if not 0 <= row - indices[pair] <= 2 * _PREFETCH_DISTANCE:
        prefetch_row(matrix, row)


@partial(jit_subroutine, forceinline=True, _nrt=False)
def _compute_squared_distance(
    a: HostArray, i: int, a_weight: float, b: HostArray, j: int, b_weight: float
) -> float:
    """Return ``|a_weight * a[i] - b_weight * b[j]|^2``. Weights of 1 compile away."""
    vectorized_length = a.shape[1] - a.shape[1] % LANES
    a_weights, b_weights = broadcast_scalar(a_weight), broadcast_scalar(b_weight)
    sums = broadcast_scalar(0.0)
    for k in range(0, vectorized_length, LANES):
        differences = load_lanes(a, i, k) * a_weights - load_lanes(b, j, k) * b_weights
        sums = sums + differences * differences
    total = reduce_lanes(sums)
    for k in range(vectorized_length, a.shape[1]):
        difference = a[i, k] * a_weight - b[j, k] * b_weight
        total += difference * difference
    return total


@partial(jit_subroutine, forceinline=True, _nrt=False)
def _compute_dot_products(a: HostArray, i: int, b: HostArray, j: int) -> tuple[float, float, float]:
    """Return ``a.a``, ``a.b`` and ``b.b``. Unused ones compile away."""
    vectorized_length = a.shape[1] - a.shape[1] % LANES
    xx = xy = yy = broadcast_scalar(0.0)
    for k in range(0, vectorized_length, LANES):
        x, y = load_lanes(a, i, k), load_lanes(b, j, k)
        xx, xy, yy = xx + x * x, xy + x * y, yy + y * y
    aa, ab, bb = reduce_lanes(xx), reduce_lanes(xy), reduce_lanes(yy)
    for k in range(vectorized_length, a.shape[1]):
        u, v = np.float64(a[i, k]), np.float64(b[j, k])
        aa, ab, bb = aa + u * u, ab + u * v, bb + v * v
    return aa, ab, bb


@partial(jit_subroutine, _nrt=False)
def _compute_cosine_distance(a: HostArray, i: int, b: HostArray, j: int) -> float:
    """Return NaN if a squared norm is outside the safe range."""
    aa, ab, bb = _compute_dot_products(a, i, b, j)
    if not (1 / SAFE_NORM < aa < SAFE_NORM and 1 / SAFE_NORM < bb < SAFE_NORM):
        return math.nan
    # With one division, integer embeddings at equal angles tie exactly.
    cosine = math.copysign(math.sqrt(min(ab * ab / (aa * bb), 1.0)), ab)
    if 1.0 - cosine >= NEARLY_PARALLEL:
        return 1.0 - cosine
    return _compute_squared_distance(a, i, bb, b, j, ab) / (aa * bb * bb) / (1.0 + cosine)


@partial(jit_subroutine, _nrt=False)
def _is_zero_row(matrix: HostArray, i: int) -> bool:
    nonzero_count = 0
    for k in range(matrix.shape[1]):
        nonzero_count += matrix[i, k] != 0
    return nonzero_count == 0


@partial(jit_kernel, _nrt=False)
def _compute_squared_distances(
    a: HostArray, a_indices: IndexArray, b: HostArray, b_indices: IndexArray, out: Float64Array
) -> None:
    for pair in range(len(out)):
        _prefetch_later_row(b, b_indices, pair)
        out[pair] = _compute_squared_distance(a, a_indices[pair], 1.0, b, b_indices[pair], 1.0)


@partial(jit_kernel, _nrt=False)
def _compute_cosine_distances(
    a: HostArray, a_indices: IndexArray, b: HostArray, b_indices: IndexArray, out: Float64Array
) -> None:
    zero_index = -1  # all of a zero row's distances tie, so it comes in long runs
    for pair in range(len(out)):
        i, j = a_indices[pair], b_indices[pair]
        if i == zero_index:
            out[pair] = 1.0
            continue
        _prefetch_later_row(b, b_indices, pair)
        out[pair] = _compute_cosine_distance(a, i, b, j)
        if math.isnan(out[pair]) and _is_zero_row(a, i):
            zero_index, out[pair] = i, 1.0
        elif math.isnan(out[pair]) and _is_zero_row(b, j):
            out[pair] = 1.0


@partial(jit_kernel, _nrt=False)
def _compute_negated_products(
    a: HostArray, a_indices: IndexArray, b: HostArray, b_indices: IndexArray, out: Float64Array
) -> None:
    for pair in range(len(out)):
        _prefetch_later_row(b, b_indices, pair)
        out[pair] = 0.0 - _compute_dot_products(a, a_indices[pair], b, b_indices[pair])[1]


_KERNELS = {
    metrics.SQUARED_EUCLIDEAN_KERNEL: _compute_squared_distances,
    metrics.COSINE_KERNEL: _compute_cosine_distances,
    metrics.INNER_PRODUCT_KERNEL: _compute_negated_products,
}


def rescale_rows(rows: HostArray) -> tuple[HostArray, HostArray]:
    """Bring each row's largest magnitude into [0.5, 1), exactly. Also return the exponents."""
    exponents = np.frexp(abs(rows).max(axis=1, keepdims=True))[1]
    return np.ldexp(rows, -exponents), exponents


def _rescale_distinct_rows(array: HostArray, indices: IndexArray) -> tuple[HostArray, IndexArray]:
    is_used = np.zeros(indices.max() + 1, bool)
    is_used[indices] = True
    rows = rescale_rows(array[np.flatnonzero(is_used)].astype(np.float64))[0]
    rows.flags.writeable = False
    return rows, (is_used.cumsum() - 1)[indices]


def compute_row_distances(
    kernel_id: int, a: HostArray, a_indices: IndexArray, b: HostArray, b_indices: IndexArray
) -> Float64Array:
    """Return the distance of each pair of rows. The matrices come from ``as_contiguous_float``.

    A non-finite row gives a non-finite distance, except the cosine distance to a zero row.
    """
    distances = np.empty(len(a_indices))
    _KERNELS[kernel_id](a, a_indices, b, b_indices, distances)
    if kernel_id != metrics.COSINE_KERNEL or not np.isnan(distances.sum()):
        return distances
    unsafe = np.flatnonzero(np.isnan(distances))
    (a, a_indices), (b, b_indices) = (
        _rescale_distinct_rows(a, a_indices[unsafe]),
        _rescale_distinct_rows(b, b_indices[unsafe]),
    )
    rescaled = np.empty(len(unsafe))
    _compute_cosine_distances(a, a_indices, b, b_indices, rescaled)
    distances[unsafe] = rescaled
    return distances
