"""Sums that do not depend on the order of their terms."""

from __future__ import annotations

import math

from chainer_reid._core.arrays import Float64Array


def sum_exactly(values: Float64Array) -> float:
    """Return ``math.fsum(values)`` for values in [0, 1], in a few vectorized passes."""
    if len(values) < 1000:
        return math.fsum(values.tolist())
    # Each pass rounds to a grid so coarse that the rounded values sum without error.
    headroom = 2.0 ** (len(values).bit_length() + 1)
    partial_sums, remainders = [], values.copy()
    while largest := max(remainders.max(), -remainders.min()):
        shift = headroom * 2.0 ** math.frexp(largest)[1]
        rounded = (remainders + shift) - shift
        partial_sums.append(rounded.sum())
        remainders -= rounded
    return math.fsum(partial_sums)
