"""The metrics that rank embeddings, and the constants of their exact definitions."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from chainer_reid._core.arrays import Array

#: The formulas that the kernels implement. docs/engine.md defines each.
SQUARED_EUCLIDEAN_KERNEL, COSINE_KERNEL, INNER_PRODUCT_KERNEL, HAMMING_KERNEL = range(4)

#: An exact sum runs in this many interleaved partial sums, on every device.
LANES = 16

#: Below this cosine distance ``1 - cos`` would cancel, and the sine is used.
NEARLY_PARALLEL = 2.0**-12

#: A product of three squared norms between the reciprocal of this and this cannot overflow.
SAFE_NORM = 2.0**200


class Metric(NamedTuple):
    """A distance between embeddings. Smaller is nearer, so inner products are negated."""

    name: str
    unit: str
    kernel_id: int
    max_abs_coordinate: float = 1e150  #: beyond it, a squared distance could overflow float64
    is_nonnegative: bool = True
    reports_square_root: bool = False
    required_dtype: str | None = None

    def convert_to_output_unit(self, distances: Array) -> Array:
        """Convert the values that are ranked to those that users see."""
        if not self.reports_square_root:
            return distances
        from chainer_reid._core.arrays import get_array_module

        return get_array_module(distances).sqrt(distances)

    def convert_limit(self, max_distance: float) -> float:
        """Return the largest ranked value that is reported as at most ``max_distance``."""
        if not self.reports_square_root or not 0 <= max_distance < math.inf:
            return max_distance
        limit = min(max_distance * max_distance, sys.float_info.max)
        while math.sqrt(math.nextafter(limit, math.inf)) <= max_distance:
            limit = math.nextafter(limit, math.inf)
        while math.sqrt(limit) > max_distance:
            limit = math.nextafter(limit, 0)
        return limit


SQUARED_EUCLIDEAN = Metric("sqeuclidean", "squared Euclidean distance", SQUARED_EUCLIDEAN_KERNEL)
EUCLIDEAN = Metric(
    "euclidean", "Euclidean distance", SQUARED_EUCLIDEAN_KERNEL, reports_square_root=True
)
COSINE = Metric("cosine", "cosine distance", COSINE_KERNEL, max_abs_coordinate=math.inf)
INNER_PRODUCT = Metric(
    "inner_product", "negated inner product", INNER_PRODUCT_KERNEL, is_nonnegative=False
)
HAMMING = Metric("hamming", "Hamming distance", HAMMING_KERNEL, required_dtype="uint8")

METRICS = {
    metric.name: metric for metric in (SQUARED_EUCLIDEAN, EUCLIDEAN, COSINE, INNER_PRODUCT, HAMMING)
}
