"""Rows centered, scaled and rounded for the screening product, with their terms of the bounds."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chainer_reid._backends.cpu.kernels import quantization, screening as kernels
from chainer_reid._backends.cpu.kernels.exact_distances import rescale_rows
from chainer_reid._backends.cpu.kernels.integer_product import (
    WORD_GROUP_SIZE,
    IntegerPanels,
    IntegerRows,
)
from chainer_reid._backends.cpu.kernels.scans import Terms
from chainer_reid._backends.cpu.precision import FLOAT32, Precision
from chainer_reid._backends.cpu.rows import KernelRows
from chainer_reid._core import tuning
from chainer_reid._core.arrays import Float32Array, Float64Array, HostArray, IndexArray
from chainer_reid._core.partition import divide_up, round_up
from chainer_reid._distances.metrics import (
    COSINE_KERNEL,
    INNER_PRODUCT_KERNEL,
    SQUARED_EUCLIDEAN_KERNEL,
    Metric,
)
from chainer_reid._distances.screening import MAX_SCALED_NORM, ErrorModel, build_error_model

#: What the queries are multiplied by, so that the product needs no further factor.
QUERY_FACTOR = -2.0


class FloatRows(NamedTuple):
    matrix: Float32Array  #: ``factor`` times the centered and scaled rows
    factor: float
    norms: Float64Array  #: the squared norms of ``matrix``
    magnitudes: Float64Array  #: what each row adds to its distances; infinite if out of range


def _normalize_rows(rows: Float64Array) -> Float64Array:
    """Return unit vectors, however large or small the rows are. A zero row stays zero."""
    with np.errstate(all="ignore"):
        rows = rescale_rows(rows)[0]
        return rows / np.maximum(np.sqrt((rows * rows).sum(axis=1, keepdims=True)), 0.5)


def _quantize(rows: FloatRows, precision: Precision) -> tuple[IntegerRows, Float64Array]:
    """Return the codes, padded to whole panels and word groups, and the rows' squared residuals."""
    instructions, (row_count, dimension_count) = precision.instructions, rows.matrix.shape
    is_int8, is_query = precision.dtype is np.int8, rows.factor == QUERY_FACTOR
    padded_count = round_up(row_count, instructions.lanes * instructions.vectors)
    group_length = WORD_GROUP_SIZE * (4 if is_int8 else 2)
    # The extra group keeps rows of a power-of-two length out of one cache set.
    column_count = round_up(dimension_count, group_length) + 4 * group_length * is_query
    codes = np.zeros((padded_count, column_count), precision.dtype)
    scales, offsets = np.zeros(padded_count, np.float32), np.zeros(padded_count, np.int32)
    residuals, matrix = np.empty(row_count), rows.matrix.view()
    matrix.flags.writeable = False  # or Numba would compile the kernel twice
    limits_lane_sums = is_int8 and is_query and not instructions.vnni
    quantization.quantize_rows(
        matrix,
        matrix.view(np.int32),
        rows.norms,
        precision.max_code,
        limits_lane_sums,
        codes,
        scales,
        residuals,
    )
    if is_int8 and is_query:
        offsets = 128 * codes.sum(axis=1, dtype=np.int32)
    elif not is_int8 and not instructions.vnni:
        quantization.sum_word_pair_products(codes, offsets)
    return IntegerRows(scales, offsets, codes), residuals / rows.factor**2


class OperandBuilder:
    """Subtracts a center, which keeps the bounds narrow, and scales rows to suit float32.

    Any center and scale give correct results, so a sample of the gallery chooses them.
    """

    def __init__(self, gallery: KernelRows, metric: Metric) -> None:
        self._metric, self._is_normalized = metric, metric.kernel_id == COSINE_KERNEL
        sample = self._read_sample(gallery)
        center = sample.mean(axis=0) * (metric.kernel_id != INNER_PRODUCT_KERNEL)
        sample -= center
        magnitude = max(float(abs(sample).max()), float(abs(center).max()) * 2.0**-24)
        # Where centering would gain little, the gallery is read in place.
        self._skip_centering = (
            not self._is_normalized
            and 2.0**-20 < magnitude < 2.0**20
            and 4 * len(sample) * float(center @ center) < float((sample * sample).sum())
        )
        self._center = 0 * center if self._skip_centering else center
        self._scale = 1.0 if self._skip_centering else 2.0 ** -max(math.frexp(magnitude)[1], -400)
        self._sample = (sample * self._scale).astype(np.float32)
        # The cosine distance and the inner product are half of what the product gives.
        self.distance_scale = self._scale**2 * (
            1 if metric.kernel_id == SQUARED_EUCLIDEAN_KERNEL else 2
        )
        self._error_models = {FLOAT32: build_error_model(metric, len(center), len(center) + 16)}

    def _read_sample(self, gallery: KernelRows) -> Float64Array:
        """Return some gallery rows, such that a few outliers cannot dominate their mean."""
        row_count = len(gallery.reader)
        array, indices = gallery.get_rows(
            np.arange(0, row_count, divide_up(row_count, tuning.SAMPLE_ROWS))
        )
        sample = array[indices].astype(np.float64)
        magnitudes = abs(sample).max(axis=1)
        if not magnitudes.max() < self._metric.max_abs_coordinate:
            gallery.check_finite(self._metric.max_abs_coordinate)
        if self._is_normalized:
            return _normalize_rows(sample)
        return sample[magnitudes <= 16 * np.sort(magnitudes)[len(magnitudes) // 2]]

    def _get_error_model(self, precision: Precision) -> ErrorModel:
        if precision not in self._error_models:
            norms, ratios = np.square(self._sample, dtype=np.float64).sum(axis=1), []
            for factor in 1.0, QUERY_FACTOR:
                rows = FloatRows(
                    self._sample * np.float32(factor), factor, norms * factor**2, norms
                )
                ratios.append(_quantize(rows, precision)[1].sum() / max(norms.sum(), 2.0**-100))
            # Under the minimum, the rounding of the residuals themselves would need a term.
            balance = max(math.sqrt(sum(ratios) / 2), 2.0**-16)
            count = len(self._center)
            self._error_models[precision] = build_error_model(
                self._metric, count, count + 32, balance
            )
        return self._error_models[precision]

    def convert_rows(
        self,
        source: KernelRows,
        indices: IndexArray,
        array: HostArray,
        rows: IndexArray,
        factor: float,
    ) -> FloatRows:
        """Convert ``array[rows]``, which are the rows ``indices`` of ``source``."""
        norms, offsets = np.empty(len(rows)), np.zeros(len(rows))
        if (
            factor == 1
            and self._skip_centering
            and array.dtype == np.float32
            and (rows[1:] - rows[:-1] == 1).all()
        ):
            kernels.compute_squared_norms(array, rows, norms)
            if norms.max() < MAX_SCALED_NORM:
                return FloatRows(array[rows[0] : rows[-1] + 1], factor, norms, norms)
        matrix, scale = np.empty((len(rows), len(self._center)), np.float32), factor * self._scale
        kernels.center_rows(array, rows, self._center, scale, self._is_normalized, matrix, norms)
        if self._is_normalized and np.isnan(norms.sum()):
            unsafe = np.flatnonzero(np.isnan(norms))
            unit_vectors = _normalize_rows(array[rows[unsafe]].astype(np.float64))
            matrix[unsafe] = (unit_vectors - self._center) * scale
            norms[unsafe] = np.square(matrix[unsafe], dtype=np.float64).sum(axis=1)
            # A zero row is at distance 1 from everything, as if it were orthogonal to all.
            offsets[unsafe] = ~unit_vectors.any(axis=1) * self._scale**2
        magnitudes = norms / factor**2 + offsets
        if not magnitudes.max() < MAX_SCALED_NORM:
            is_out_of_range = ~(magnitudes < MAX_SCALED_NORM)
            source.check_finite(self._metric.max_abs_coordinate, indices[is_out_of_range])
            matrix[is_out_of_range] = norms[is_out_of_range] = 0
            magnitudes[is_out_of_range] = np.inf
        return FloatRows(matrix, factor, norms, magnitudes)

    def compute_terms(
        self, rows: FloatRows, precision: Precision, residuals: Float64Array | float = 0.0
    ) -> Terms:
        """An out-of-range row gets infinite bounds, so all of its distances are exact."""
        model, magnitudes = self._get_error_model(precision), rows.magnitudes
        errors = model.norm_weight * magnitudes + model.residual_weight * residuals
        errors += model.scale_weight * self._scale**2 + model.constant
        adds_norms = self._metric.kernel_id != INNER_PRODUCT_KERNEL
        terms = np.minimum(magnitudes, MAX_SCALED_NORM) * adds_norms
        with np.errstate(over="ignore"):
            return (terms - errors).astype(np.float32), (terms + errors).astype(np.float32)


class RowBlock:
    """Some queries or gallery items. Each precision's operand is built on its first use."""

    def __init__(
        self, builder: OperandBuilder, source: KernelRows, indices: IndexArray, factor: float = 1.0
    ) -> None:
        self._builder, self._array_rows = builder, source.get_rows(indices)
        self.float_rows = builder.convert_rows(source, indices, *self._array_rows, factor)
        self._operands: dict[Precision, tuple[IntegerRows, Terms]] = {}
        self._panels: dict[Precision, IntegerPanels] = {}

    @cached_property
    def float_terms(self) -> Terms:
        return self._builder.compute_terms(self.float_rows, FLOAT32)

    @cached_property
    def representative_indices(self) -> IndexArray | None:
        """For each row, an earlier or the same one with an equal embedding. None if all differ."""
        hashes = self.float_rows.norms.view(np.int64)
        hash_table, indices = np.zeros(4 * len(hashes) + 1, np.int64), np.empty_like(hashes)
        has_duplicates = kernels.find_duplicate_rows(*self._array_rows, hashes, hash_table, indices)
        return indices if has_duplicates else None

    def get_codes(self, precision: Precision) -> tuple[IntegerRows, Terms]:
        if precision not in self._operands:
            codes, residuals = _quantize(self.float_rows, precision)
            terms = self._builder.compute_terms(self.float_rows, precision, residuals)
            self._operands[precision] = codes, terms
        return self._operands[precision]

    def get_panels(self, precision: Precision) -> tuple[IntegerPanels, Terms]:
        (scales, offsets, codes), terms = self.get_codes(precision)
        if precision not in self._panels:
            words, instructions = codes.view(np.int32), precision.instructions
            panel_width = instructions.lanes * instructions.vectors
            panels = np.empty((len(words) // panel_width, words.shape[1], panel_width), np.int32)
            zero_point_bits = 0x80808080 if precision.dtype is np.int8 else 0
            quantization.pack_panels(words, zero_point_bits, panels)
            self._panels[precision] = IntegerPanels(panels, scales, offsets)
        return self._panels[precision], terms
