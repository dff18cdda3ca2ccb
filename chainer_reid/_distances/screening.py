"""Screening: a low-precision matrix product whose error is bounded. docs/engine.md derives it.

Rows are centered, scaled by a power of two and rounded. With ``product = -2 * a . b`` of the
rounded rows, every pair obeys, in float32 arithmetic::

    product + gallery.lower_terms[j] + query.lower_terms[i]
        <= float32(distance_scale * exact distance) <=
    product + gallery.upper_terms[j] + query.upper_terms[i]

Rounding is monotonic. So a strict inequality between a bound and another distance, scaled and
rounded in the same way, holds for the exact values too.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from chainer_reid._core.arrays import Array
from chainer_reid._distances.metrics import COSINE_KERNEL, Metric

#: A scaled row with a larger squared norm could overflow float32, and gets infinite bounds.
MAX_SCALED_NORM = 2.0**100

#: More than the float32 rounding in blending two distances in [0, 1], for re-ranking.
BLEND_ERROR = 2.0**-20


class ScreeningOperand(NamedTuple):
    """Rows that are ready for the product, and their float32 terms of the bounds."""

    matrix: Array
    lower_terms: Array
    upper_terms: Array


class ErrorModel(NamedTuple):
    """A scaled row x, whose rounding error is r, adds this much to the error of its pairs::

    norm_weight * |x|^2 + residual_weight * |r|^2 + scale_weight * scale^2 + constant
    """

    norm_weight: float
    residual_weight: float
    scale_weight: float
    constant: float


def _compute_gamma(rounding_count: int, dtype: type[np.floating]) -> float:
    error = rounding_count * float(np.finfo(dtype).eps) / 2
    return error / (1 - error)


def compute_relative_error_bound(dimension_count: int, dtype: type[np.floating]) -> float:
    """Bound the error of ``|a|^2 + |b|^2 - 2ab`` in ``dtype``, relative to ``|a|^2 + |b|^2``."""
    return 1.01 * _compute_gamma(dimension_count + 16, dtype)


def build_error_model(
    metric: Metric, dimension_count: int, rounding_count: int, balance: float = 0.0
) -> ErrorModel:
    """Return the error model of one precision.

    Args:
        metric: The metric that is screened.
        dimension_count: The number of coordinates in a row.
        rounding_count: The float32 roundings that one entry of the product suffers.
        balance: The expected ``|r| / |x|``. Any positive value is correct, and that one is
            tightest. With 0, ``rounding_count`` must cover the rounding of the rows too.
    """
    scale_weight = 0.0
    if metric.kernel_id == COSINE_KERNEL:  # float64 rounding in the unit vectors
        scale_weight = 2.0**28 * compute_relative_error_bound(dimension_count, np.float64) ** 2
    return ErrorModel(
        norm_weight=1.01 * (balance + _compute_gamma(rounding_count, np.float32)),
        residual_weight=1.01 * (1 / balance + 2) if balance else 0.0,
        scale_weight=scale_weight,
        constant=2.0**-90,  # underflow in the product and the residuals
    )
