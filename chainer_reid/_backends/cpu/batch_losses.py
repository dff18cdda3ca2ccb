"""Hard-pair mining and class statistics of a labeled training batch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from chainer_reid._backends.cpu.batch_distances import (
    TOLERANCE,
    SquaredDistances,
    compute_exact_entries,
)
from chainer_reid._backends.cpu.kernels.elementwise import scatter_add_differences
from chainer_reid._backends.interface import Classes, TripletOptions
from chainer_reid._core.arrays import Float64Array, HostArray, IndexArray


class HardPairs(NamedTuple):
    anchors: IndexArray
    others: IndexArray
    tie_weights: Float64Array  #: an anchor's positives share +1, and its negatives -1
    squared_distances: Float64Array


def _compute_group_max(values: HostArray, groups: IndexArray) -> HostArray:
    """Return, for each value, the largest in its group. ``groups`` ascends from 0 without gaps."""
    starts = groups.searchsorted(np.arange(groups[-1] + 1))
    return np.maximum.reduceat(values, starts)[groups]


def _select_candidates(squared: HostArray, positives: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Return the flat indices of the entries within the tolerance of an anchor's extremes."""
    size, relative_tolerance = len(squared), 3 * TOLERANCE[squared.dtype]
    values = squared.reshape(-1)[positives]
    farthest = positives[
        ~(values < (1 - relative_tolerance) * _compute_group_max(values, positives // size))
    ]
    if len(positives) == squared.size:
        return farthest, farthest[:0]
    squared.reshape(-1)[positives] = np.inf
    is_nearest = squared <= (1 + relative_tolerance) * squared.min(axis=1, keepdims=True)
    is_nearest.reshape(-1)[positives] = False
    return farthest, np.flatnonzero(is_nearest)


@np.errstate(all="ignore")  # a distance that overflows is still computed exactly
def _mine_hard_pairs(features: HostArray, positives: IndexArray) -> HardPairs:
    """Compute the candidates' distances exactly, so that true ties are found."""
    farthest, nearest = _select_candidates(SquaredDistances(features, features).values, positives)
    flat_indices = np.concatenate([farthest, nearest])
    exact = compute_exact_entries(features, features, flat_indices)
    anchors, others = np.divmod(flat_indices, len(features))
    is_negative = np.arange(len(flat_indices)) >= len(farthest)
    signs, groups = 1.0 - 2.0 * is_negative, anchors + len(features) * is_negative
    hardest = np.flatnonzero(signs * exact == _compute_group_max(signs * exact, groups))
    tie_weights = signs[hardest] / np.bincount(groups[hardest])[groups[hardest]]
    return HardPairs(anchors[hardest], others[hardest], tie_weights, exact[hardest])


class CpuTripletLoss:
    def __init__(self, features: HostArray, labels: HostArray, options: TripletOptions) -> None:
        self._features, self._anchor_weights = features, np.zeros(len(features))
        self._pairs = HardPairs(
            np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0)
        )
        self._gradient_weights = np.empty(0)
        self._is_finite = np.isfinite(features).all()
        self.value = np.asarray(0.0 if self._is_finite else np.nan)
        if options.ignore_label is None:
            included = np.arange(len(labels))
        else:
            included = np.flatnonzero(labels != options.ignore_label)
        if len(included) < len(labels):
            features, labels = features[included], labels[included]
        if self._is_finite and len(included):
            self._compute_loss(features, labels, included, options)

    def _compute_loss(
        self, features: HostArray, labels: HostArray, included: IndexArray, options: TripletOptions
    ) -> None:
        size, positives = len(features), np.flatnonzero(labels[:, None] == labels)
        pairs, class_sizes = _mine_hard_pairs(features, positives), np.bincount(positives // size)
        distances = np.sqrt(pairs.squared_distances + options.epsilon)
        differences = np.bincount(pairs.anchors, pairs.tie_weights * distances, size)
        if options.margin is None:
            penalties, is_counted = np.logaddexp(0, differences), class_sizes > 0
            derivatives = -np.expm1(-penalties)
        else:
            penalties, is_counted = np.maximum(differences + options.margin, 0), class_sizes > 1
            derivatives = penalties > 0
        weights = is_counted / max(int(is_counted.sum()), 1) * (class_sizes < size)
        self.value, self._anchor_weights[included] = np.asarray(weights @ penalties), weights
        # The distance of equal rows has no direction: give it no weight, and avoid 1 / 0.
        is_nonzero_distance = pairs.squared_distances > 0
        self._gradient_weights = (
            (weights * derivatives)[pairs.anchors] * pairs.tie_weights * is_nonzero_distance
        )
        self._gradient_weights /= np.where(is_nonzero_distance, distances, 1)
        self._pairs = pairs._replace(anchors=included[pairs.anchors], others=included[pairs.others])

    def compute_gradient(self, output_gradient: HostArray) -> HostArray:
        x, (anchors, others, _, _) = self._features, self._pairs
        weights = (self._gradient_weights * output_gradient).astype(x.dtype)
        gradient = np.zeros_like(x) if self._is_finite else np.full_like(x, np.nan)
        scatter_add_differences(gradient, anchors, weights, x, anchors, x, others)
        scatter_add_differences(gradient, others, weights, x, others, x, anchors)
        return gradient

    def get_weights(self) -> tuple[Float64Array, Float64Array]:
        tie_weights = np.zeros((len(self._features),) * 2)
        tie_weights[self._pairs.anchors, self._pairs.others] = self._pairs.tie_weights
        return self._anchor_weights, tie_weights


def index_classes(labels: HostArray) -> Classes:
    class_labels, first_samples, sample_classes, sizes = np.unique(labels, True, True, True)
    return Classes(sample_classes, sizes, class_labels, first_samples)


def compute_class_offsets(features: HostArray, classes: Classes) -> HostArray:
    offsets = np.zeros((len(classes.sizes), features.shape[1]), features.dtype)
    weights = (1 / classes.sizes).astype(features.dtype)[classes.sample_classes]
    samples = np.arange(len(features))
    scatter_add_differences(
        offsets, classes.sample_classes, weights, features, samples, features, 0 * samples
    )
    return offsets
