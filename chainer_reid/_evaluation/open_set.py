"""Open-set identification: a query is accepted if its nearest item is within a threshold."""

from __future__ import annotations

import numpy as np

from chainer_reid._backends.interface import Backend
from chainer_reid._core.arrays import Float64Array, IndexArray, to_host
from chainer_reid._core.progress import show_progress
from chainer_reid._core.summation import sum_exactly
from chainer_reid._distances.sources import DistanceSource
from chainer_reid._evaluation.result import OpenSetPoint
from chainer_reid._evaluation.subsets import select_source
from chainer_reid.protocols.pair_rule import PairRule


def compute_nearest_distances(
    backend: Backend, source: DistanceSource, rule: PairRule, query_indices: IndexArray
) -> Float64Array:
    """Return these queries' distances to their nearest item that is not ignored, or infinity."""
    source, rule = select_source(source, query_indices, None), rule.select(query_indices, None)
    with show_progress("searching", len(query_indices) * source.shape[1]):
        return to_host(backend.select_top_k(source, rule, 1).distances)[:, 0]


def find_open_set_points(
    rates: tuple[float, ...],
    impostor_distances: Float64Array,
    match_distances: Float64Array,
    top1: Float64Array,
    unit: str,
) -> tuple[OpenSetPoint, ...]:
    """``match_distances`` and ``top1`` describe the nearest match of each query that has one."""
    limits = np.append(np.sort(impostor_distances), np.inf)
    attainable_rates = np.arange(len(limits)) / len(impostor_distances)

    def find_point(rate: float) -> OpenSetPoint:
        limit = limits[attainable_rates.searchsorted(rate, "right") - 1]
        return OpenSetPoint(
            max_fpir=rate,
            dir=sum_exactly(top1[match_distances < limit]) / len(top1),
            fpir=float(np.mean(impostor_distances < limit)),
            threshold=float(limit if limit == np.inf else np.nextafter(limit, -np.inf)),
            unit=unit,
        )

    return tuple(map(find_point, rates))
