"""Distances and losses of a training batch. Nothing here synchronizes with the host."""

from __future__ import annotations

import numpy as np

from chainer_reid._backends.cuda.launch import Specialization, count_blocks, launch_kernel
from chainer_reid._backends.cuda.structs import BatchSets, DeviceTripletOptions, PairWeights
from chainer_reid._backends.interface import Classes, TripletOptions
from chainer_reid._core.arrays import DeviceArray, import_cupy
from chainer_reid._core.partition import divide_up
from chainer_reid._distances.metrics import COSINE, LANES, Metric

#: A block computes a square of this many threads a side.
_SIDE = 16

#: Larger thread tiles are faster, while the grid still has this many blocks.
_MIN_BLOCK_COUNT = 128


def _launch_tiled(
    name: str, a: DeviceArray, b: DeviceArray, column_count: int, *arguments: object
) -> DeviceArray:
    """Return the (len(a), column_count) output of a kernel of ``batch_distances.cu``."""
    for thread_tile in 4, 2, 1:
        width = _SIDE * thread_tile
        block_count = divide_up(len(a), width) * divide_up(column_count, width)
        if block_count >= _MIN_BLOCK_COUNT:
            break
    out = import_cupy().empty((len(a), column_count), a.dtype)
    launch_kernel(
        f"batch_distances.{name}_{thread_tile}",
        block_count,
        BatchSets(a, b, len(a), len(b), a.shape[1]),
        *arguments,
        out,
        specialization=Specialization(a.dtype.char),
    )
    return out


def _sum_weighted_differences(a: DeviceArray, b: DeviceArray, weights: PairWeights) -> DeviceArray:
    return _launch_tiled("sum_weighted_differences", a, b, a.shape[1], weights)


def _launch_by_row(name: str, rows: DeviceArray, *arguments: object) -> None:
    launch_kernel(
        f"batch_distances.{name}",
        count_blocks(len(rows), LANES),
        rows,
        *rows.shape,
        *arguments,
        specialization=Specialization(rows.dtype.char),
    )


def _normalize_rows(rows: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    xp = import_cupy()
    unit_vectors, inverse_norms = xp.empty(rows.shape, rows.dtype), xp.empty(len(rows))
    _launch_by_row("normalize_rows", rows, unit_vectors, inverse_norms)
    return unit_vectors, inverse_norms


class CudaDistanceMatrix:
    """The cosine distance is half the squared distance of unit vectors."""

    def __init__(self, a: DeviceArray, b: DeviceArray, metric: Metric) -> None:
        self._is_cosine = metric == COSINE
        self._sets, self._inverse_norms = (a, b), (None, None)
        if self._is_cosine:
            first = _normalize_rows(a)
            self._sets, self._inverse_norms = zip(first, first if b is a else _normalize_rows(b))
        self.values = _launch_tiled("compute_distances", *self._sets, len(b), *self._inverse_norms)

    def compute_gradients(
        self, weights: DeviceArray, is_one_input: bool
    ) -> tuple[DeviceArray, ...]:
        weights = import_cupy().ascontiguousarray(weights, self.values.dtype)
        layouts = [(weights, weights)] if is_one_input else [(weights, None), (None, weights)]
        gradients = []
        for side, layout in enumerate(layouts):
            own, other = self._sets[side], self._sets[1 - side]
            pair_weights = PairWeights(*layout, 1.0 if self._is_cosine else 2.0)
            gradients.append(_sum_weighted_differences(own, other, pair_weights))
            if self._is_cosine:
                _launch_by_row("project_gradients", own, self._inverse_norms[side], gradients[-1])
        return tuple(gradients)


class CudaTripletLoss:
    def __init__(self, features: DeviceArray, labels: DeviceArray, options: TripletOptions) -> None:
        self._features, xp, size = features, import_cupy(), len(features)
        labels = xp.ascontiguousarray(labels, np.int32 if labels.dtype == np.int32 else np.int64)
        element = features.dtype.char
        specialization = Specialization(element, element, label_size=labels.itemsize)
        self._pair_values = _launch_tiled("compute_distances", features, features, size, None, None)
        self._tie_weights, self._statistics = xp.empty((size, size)), xp.empty((3, size))
        self.value, self._normalizer = xp.empty((), features.dtype), xp.empty(())
        margin, epsilon, ignore_label = options
        launch_kernel(
            "batch_losses.mine_hard_pairs",
            size,
            features,
            labels,
            *features.shape,
            DeviceTripletOptions(
                margin is not None,
                margin or 0.0,
                epsilon,
                ignore_label is not None,
                ignore_label or 0,
            ),
            self._pair_values,
            self._tie_weights,
            self._statistics,
            specialization=specialization,
        )
        arguments = self._statistics, size, self.value, self._normalizer
        launch_kernel(
            "batch_losses.average_penalties", 1, *arguments, specialization=specialization
        )

    def compute_gradient(self, output_gradient: DeviceArray) -> DeviceArray:
        output_gradient = output_gradient.astype(self._features.dtype, copy=False)
        weights = PairWeights(
            self._pair_values, self._pair_values, 1.0, output_gradient, self._normalizer
        )
        return _sum_weighted_differences(self._features, self._features, weights)

    def get_weights(self) -> tuple[DeviceArray, DeviceArray]:
        return self._statistics[2] * self._normalizer, self._tie_weights


def index_classes(labels: DeviceArray) -> Classes:
    """Give each sample a class, which is empty unless the sample is the first with its label."""
    xp, is_same = import_cupy(), labels[:, None] == labels
    samples, sample_classes = xp.arange(len(labels)), is_same.argmax(axis=1)
    is_first = sample_classes == samples
    sizes = is_same.sum(axis=1) * is_first
    return Classes(sample_classes, sizes, labels, xp.where(is_first, samples, len(labels)))


def compute_class_offsets(features: DeviceArray, classes: Classes) -> DeviceArray:
    xp = import_cupy()
    is_member = xp.arange(len(classes.sizes))[:, None] == classes.sample_classes
    weights = (is_member / xp.maximum(classes.sizes, 1)[:, None]).astype(features.dtype)
    first_sample = xp.ascontiguousarray(xp.broadcast_to(features[0], features.shape))
    return _sum_weighted_differences(first_sample, features, PairWeights(weights, None, -1.0))
