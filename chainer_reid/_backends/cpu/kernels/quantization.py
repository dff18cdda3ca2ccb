"""Kernels that round float32 rows to the codes of ``integer_product``."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from chainer_reid._backends.cpu.kernels.integer_product import WORD_GROUP_SIZE
from chainer_reid._core.arrays import Float32Array, Float64Array, HostArray
from chainer_reid._core.jit import jit_kernel, jit_subroutine

#: Codes with at most this norm have a dot product that fits in int32.
MAX_CODE_NORM = 46_340

#: Keeps the reciprocal of a scale finite.
_MIN_SCALE = 2.0**-80

#: Without VNNI, the 2 * WORD_GROUP_SIZE products of one int16 lane are summed in it. They cannot
#: saturate if the query's positive codes, and its negative ones, sum to at most 128 in magnitude.
#: Each code may round up by 0.5.
_MAX_LANE_SUM = 128 - WORD_GROUP_SIZE - 0.01


@partial(jit_subroutine, _nrt=False, forceinline=True)
def _find_max_lane_sum(matrix: Float32Array, i: int) -> float:
    largest = 0.0
    for start in range(0, matrix.shape[1], 4 * WORD_GROUP_SIZE):
        for lane in range(start, start + 4, 2):
            total = magnitude = 0.0
            for word in range(lane, lane + 4 * WORD_GROUP_SIZE, 4):
                for k in range(word, min(word + 2, matrix.shape[1])):
                    total += matrix[i, np.uint64(k)]
                    magnitude += abs(matrix[i, np.uint64(k)])
            largest = max(largest, (magnitude + abs(total)) / 2)
    return largest


@partial(jit_kernel, _nrt=False, fastmath={"reassoc", "contract", "nsz"})
def quantize_rows(
    matrix: Float32Array,
    bits: HostArray,
    norms: Float64Array,
    max_code: int,
    limits_lane_sums: bool,
    codes: HostArray,
    scales: Float32Array,
    residuals: Float64Array,
) -> None:
    """Fill ``codes`` and ``scales``, and ``residuals`` with ``|row - scale * codes|^2``.

    ``bits`` is ``matrix`` as int32, whose maximum vectorizes, and ``norms`` its squared norms.
    """
    dimension_count = matrix.shape[1]
    max_norm = MAX_CODE_NORM - math.sqrt(dimension_count) / 2 - 8  # leaves room for rounding
    for i in range(len(matrix)):
        largest = np.int32(0)
        for k in range(dimension_count):
            largest = max(largest, np.int32(bits[i, k] & 0x7FFFFFFF))
        magnitude = float(np.int32(largest).view(np.float32))
        step = max(magnitude / max_code, math.sqrt(norms[i]) / max_norm)
        if limits_lane_sums:
            step = max(step, _find_max_lane_sum(matrix, i) / _MAX_LANE_SUM)
        scale = np.float32(max(step, _MIN_SCALE))
        inverse, residual = np.float32(1) / scale, np.float32(0)
        for k in range(dimension_count):
            code = np.rint(matrix[i, k] * inverse)
            error = matrix[i, k] - code * scale
            codes[i, k] = np.int32(code)
            residual += error * error
        scales[i], residuals[i] = scale, residual


@partial(jit_kernel, _nrt=False)
def sum_word_pair_products(codes: HostArray, out: HostArray) -> None:
    """Fill ``out`` with each int16 row's own term in Winograd's inner product."""
    for i in range(len(codes)):
        total = np.int32(0)
        for pair in range(codes.shape[1] // 4):
            first, second = np.int32(codes[i, 4 * pair]), np.int32(codes[i, 4 * pair + 1])
            products = first * codes[i, 4 * pair + 2] + second * codes[i, 4 * pair + 3]
            total = np.int32(total + np.int32(products))
        out[i] = total


@partial(jit_kernel, _nrt=False)
def pack_panels(words: HostArray, toggled_bits: int, panels: HostArray) -> None:
    """Fill ``panels`` with the rows of ``words``, which has as many, XOR ``toggled_bits``."""
    panel_count, word_count, panel_width = panels.shape
    for panel in range(panel_count):
        for column in range(panel_width):
            for word in range(word_count):
                panels[panel, word, column] = (
                    words[panel * panel_width + column, word] ^ toggled_bits
                )
