"""Whole distance matrices of a training batch, and their gradients, from matrix products."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from chainer_reid._backends.cpu.kernels import elementwise, screening
from chainer_reid._backends.cpu.kernels.exact_distances import compute_row_distances, rescale_rows
from chainer_reid._backends.interface import DistanceMatrix
from chainer_reid._core import tuning
from chainer_reid._core.arrays import Float64Array, HostArray, IndexArray, as_contiguous_float
from chainer_reid._core.partition import split_by_size
from chainer_reid._distances import metrics
from chainer_reid._distances.screening import compute_relative_error_bound

#: The relative error that no squared distance exceeds.
TOLERANCE = {np.dtype(np.float32): 1e-4, np.dtype(np.float64): 1e-10}

#: A pair is near if its squared distance is under this fraction of its centered squared norms.
_NEAR_FRACTION = 2.0**-10


def compute_distance_matrix(a: HostArray, b: HostArray, metric: metrics.Metric) -> DistanceMatrix:
    return (CosineDistances if metric == metrics.COSINE else SquaredDistances)(a, b)


def compute_exact_entries(
    a: HostArray,
    b: HostArray,
    flat_indices: IndexArray,
    kernel_id: int = metrics.SQUARED_EUCLIDEAN_KERNEL,
) -> Float64Array:
    """Return exact entries of the distance matrix of ``a`` by ``b``."""
    rows, columns = flat_indices // len(b), flat_indices % len(b)
    a, b = as_contiguous_float(a), as_contiguous_float(b)
    return compute_row_distances(kernel_id, a, rows, b, columns)


def _compute_gram_matrix(a: HostArray) -> HostArray:
    """Return ``a @ a.T`` from blocks of its upper half. NumPy is very slow to mirror its own."""
    values = np.empty((len(a), len(a)), a.dtype)
    row_blocks = split_by_size(len(a), tuning.GRAM_BLOCK_ROWS)
    for block in row_blocks:
        np.matmul(a[block].copy(), a[block.start :].T, out=values[block, block.start :])
    if len(row_blocks) > 1:
        elementwise.copy_upper_to_lower(values)
    return values


def _compute_distances_by_matmul(
    a: HostArray,
    b: HostArray,
    factor: float,
    rows: tuple[HostArray, HostArray],
    columns: tuple[HostArray, HostArray],
) -> tuple[HostArray, IndexArray]:
    """Return ``a @ b.T`` after ``add_terms``, and the flat indices that it flagged."""
    values = _compute_gram_matrix(a) if a is b else a @ b.T
    needs_recompute = np.empty(values.shape, bool)
    terms = (np.concatenate(pair).astype(a.dtype).reshape(2, -1) for pair in (rows, columns))
    elementwise.add_terms(values, factor, *terms, needs_recompute)
    return values, np.flatnonzero(needs_recompute)


class _PairWeights(NamedTuple):
    """The output's gradient, with one input's rows by the other's.

    Near pairs are separate: in a matrix product, a large weight on one would dominate its row.
    """

    far: HostArray  #: 0 at the near pairs
    near: HostArray
    rows: IndexArray
    columns: IndexArray


def _split_weights(
    weights: HostArray, near_indices: IndexArray, is_one_input: bool
) -> list[_PairWeights]:
    far = weights = as_contiguous_float(weights)
    if is_one_input:
        far = np.empty_like(weights)
        elementwise.add_transpose(far, weights)
    elif len(near_indices):
        far = weights.copy()
    near = far.reshape(-1)[near_indices]
    rows, columns = near_indices // weights.shape[1], near_indices % weights.shape[1]
    if len(near_indices):
        far.reshape(-1)[near_indices] = 0
    by_input = [_PairWeights(far, near, rows, columns), _PairWeights(far.T, near, columns, rows)]
    return by_input[: 2 - is_one_input]


class _CenteredRows(NamedTuple):
    """Two sets less a common center, so that an offset cannot cancel, and their squared norms."""

    a: HostArray
    b: HostArray
    a_norms: Float64Array
    b_norms: Float64Array


def _center_rows(a: HostArray, b: HostArray, dtype: DTypeLike) -> _CenteredRows:
    center = (np.full(len(b), 1 / max(len(b), 1), b.dtype) @ b).astype(np.float64)

    def subtract_center(rows: HostArray) -> tuple[HostArray, Float64Array]:
        out, norms, indices = np.empty(rows.shape, dtype), np.empty(len(rows)), np.arange(len(rows))
        screening.center_rows(as_contiguous_float(rows), indices, center, 1.0, False, out, norms)
        return out, norms

    centered_b, b_norms = subtract_center(b)
    centered_a, a_norms = (centered_b, b_norms) if a is b else subtract_center(a)
    return _CenteredRows(centered_a, centered_b, a_norms, b_norms)


class SquaredDistances:
    """A product gives most entries. Those that it could leave beyond ``TOLERANCE`` are exact."""

    @np.errstate(all="ignore")  # an entry that overflows is recomputed
    def __init__(self, a: HostArray, b: HostArray) -> None:
        self._inputs = a, b
        for dtype in (np.float32, np.float64):
            fraction = 1.01 * compute_relative_error_bound(a.shape[1], dtype) / TOLERANCE[a.dtype]
            if dtype is np.float32 and fraction >= 1:
                continue
            # Entries that lose four bits or more are recomputed even where the tolerance is met.
            fraction = max(fraction, 1 / 16) if dtype == a.dtype else fraction
            centered = _center_rows(a, b, dtype)
            underflow = a.shape[1] * float(np.finfo(dtype).tiny)
            rows, columns = ((norms, fraction * norms + underflow) for norms in centered[2:])
            values, inexact = _compute_distances_by_matmul(*centered[:2], -2.0, rows, columns)
            if len(inexact) <= tuning.MAX_RECOMPUTED_FRACTION * values.size + len(a):
                break
        values.reshape(-1)[inexact] = exact = compute_exact_entries(a, b, inexact)
        a_limits, b_limits = (_NEAR_FRACTION * norms for norms in centered[2:])
        if dtype == a.dtype:  # every near pair was recomputed
            is_near = exact <= a_limits[inexact // len(b)] + b_limits[inexact % len(b)]
            self._centered, self._near_indices = centered, inexact[is_near]
        else:
            self._centered = _center_rows(a, b, a.dtype)
            self._near_indices = np.flatnonzero(values <= a_limits[:, None] + b_limits)
        self.values = np.asarray(values, a.dtype)

    def compute_gradients(self, weights: HostArray, is_one_input: bool) -> tuple[HostArray, ...]:
        gradients = []
        by_input = _split_weights(weights, self._near_indices, is_one_input)
        for side, (far, near, rows, columns) in enumerate(by_input):
            own, other = self._centered[side], self._centered[1 - side]
            gradient = far @ other
            totals = far @ np.full(len(other), 2, own.dtype)  # BLAS sums faster than NumPy
            elementwise.add_scaled_rows(gradient, np.full(len(own), -2, own.dtype), own, totals)
            elementwise.scatter_add_differences(
                gradient, rows, 2 * near, self._inputs[side], rows, self._inputs[1 - side], columns
            )
            gradients.append(gradient)
        return tuple(gradients)


class _NormalizedRows(NamedTuple):
    """Both are 0 for a zero row."""

    unit_vectors: HostArray
    inverse_norms: HostArray


@np.errstate(all="ignore")
def _normalize_rows(rows: HostArray) -> _NormalizedRows:
    squares, exponents = np.einsum("ij,ij->i", rows, rows), None
    if rows.size and not 2.0**-60 < float(squares.min()) <= float(squares.max()) < 2.0**60:
        rows, exponents = rescale_rows(rows)
        squares = np.einsum("ij,ij->i", rows, rows)
    inverse_norms = (squares != 0) / np.sqrt(squares + (squares == 0))
    return _NormalizedRows(
        rows * inverse_norms[:, None],
        inverse_norms if exponents is None else np.ldexp(inverse_norms, -exponents.ravel()),
    )


class CosineDistances:
    """A product of unit vectors gives most entries. Those near 0 are recomputed."""

    def __init__(self, a: HostArray, b: HostArray) -> None:
        first = _normalize_rows(a)
        self._sets = first, first if b is a else _normalize_rows(b)
        a, b = (rows.unit_vectors for rows in self._sets)
        limit = metrics.NEARLY_PARALLEL + compute_relative_error_bound(a.shape[1], a.dtype.type)
        ones, zeros = np.ones(len(a)), np.zeros(len(b))
        with np.errstate(invalid="ignore"):
            self.values, near = _compute_distances_by_matmul(
                a, b, -1.0, (ones, limit * ones), (zeros, zeros)
            )
        self._near_indices = near = near[~np.isnan(self.values.reshape(-1)[near])]
        self.values.reshape(-1)[near] = compute_exact_entries(a, b, near, metrics.COSINE_KERNEL)

    def compute_gradients(self, weights: HostArray, is_one_input: bool) -> tuple[HostArray, ...]:
        gradients = []
        by_input = _split_weights(weights, self._near_indices, is_one_input)
        for side, (far, near, rows, columns) in enumerate(by_input):
            (own, inverse_norms), other = self._sets[side], self._sets[1 - side].unit_vectors
            gradient = far @ other
            elementwise.scatter_add_differences(gradient, rows, near, other, columns, own, rows)
            # Only the component across a row changes its direction.
            radial = np.einsum("ij,ij->i", gradient, own)
            elementwise.add_scaled_rows(gradient, -inverse_norms, own, radial * inverse_norms)
            gradients.append(gradient)
        return tuple(gradients)
