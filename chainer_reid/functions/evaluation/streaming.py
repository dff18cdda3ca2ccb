"""Running means over batches, as the ``(value, update)`` pairs of TensorFlow's metrics."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import chainer
import numpy as np

from chainer_reid._core.arrays import ArrayLike, unwrap_variable
from chainer_reid._core.validation import validate_positive_integer
from chainer_reid.functions.distance.pdist import pdist
from chainer_reid.functions.evaluation.mean_average_precision import MeanAveragePrecision
from chainer_reid.functions.evaluation.ranking_node import SET_NAMES, Measure, RankingNode
from chainer_reid.functions.evaluation.recognition_rate_at_k import RecognitionRateAtK
from chainer_reid.functions.static_graph import check_not_recording


class RunningMean:
    """The ``value`` of a stream. Calling it reads the mean, which is 0 before any probe."""

    def __init__(self, array: ArrayLike) -> None:
        self.device = chainer.backend.get_device_from_array(unwrap_variable(array))
        self.reset()

    def __call__(self) -> chainer.Variable:
        check_not_recording("value() of a streaming metric")
        mean = np.array(self._total / max(self._count, 1), np.float32)
        return chainer.Variable(self.device.send(mean), requires_grad=False)

    def reset(self) -> None:
        """Discard all batches."""
        self._total, self._count = 0.0, 0

    def add(self, total: float, count: int) -> None:
        self._total += total
        self._count += count


class Update:
    """The ``update`` of a stream. Calling it adds a batch, and returns the new mean."""

    def __init__(
        self, mean: RunningMean, create_node: Callable[[], RankingNode], **batch: ArrayLike
    ) -> None:
        self._mean, self._create_node, self._batch = mean, create_node, batch

    def __call__(self, **feed: ArrayLike) -> chainer.Variable:
        check_not_recording("update() of a streaming metric")
        for name in feed.keys() - self._batch.keys():
            raise TypeError(f"update() takes {', '.join(self._batch)}, but not {name}")
        if feed and "good_mask" not in feed and self._batch.get("good_mask") is not None:
            raise ValueError(
                f"good_mask belongs to the earlier batch, but {', '.join(feed)} replaced it; "
                "pass the new batch's good_mask too, or good_mask=None"
            )
        node = self._create_node()
        self._mean.device = node.apply_to_sets(**{**self._batch, **feed}).device
        scores = node.get_query_scores()
        matched = scores[~np.isnan(scores)]
        self._mean.add(math.nan if node.has_diverged else float(matched.sum()), len(matched))
        return self._mean()


def _create_stream(
    create_node: Callable[[], RankingNode], *sets: ArrayLike, **mask: ArrayLike
) -> tuple[RunningMean, Update]:
    mean = RunningMean(sets[0])
    return mean, Update(mean, create_node, **dict(zip(SET_NAMES, sets)), **mask)


def streaming_mean_cmc_at_k(
    probe_x: ArrayLike,
    probe_y: ArrayLike,
    gallery_x: ArrayLike,
    gallery_y: ArrayLike,
    k: int,
    measure: Measure = pdist,
    *,
    ignore_label: int | None = None,
) -> tuple[RunningMean, Update]:
    """Create a running mean of :func:`recognition_rate_at_k`.

    Every probe with a match has the same weight. Embeddings that are not finite make the mean NaN
    until it is reset.

    Args:
        probe_x: The probes' embeddings, (N, L), as an array or Variable.
        probe_y: The probes' labels, (N,) integers.
        gallery_x: The gallery's embeddings, (M, L).
        gallery_y: The gallery's labels, (M,) integers.
        k: The largest rank that counts; at least 1. It may exceed the gallery's size.
        measure: :func:`pdist`, :func:`cosine_distance`, or any callable that maps the probes and
            the gallery to (N, M) distances.
        ignore_label: Items with this label are excluded. By default none is, as in the original.

    Returns:
        ``(value, update)``, two callables that return float32 scalars. ``value()`` reads the mean,
        and ``value.reset()`` discards all batches. ``update()`` adds the arrays given here; arrays
        passed to it by name replace them for that call.

    Raises:
        ValueError: If ``k`` is under 1. ``update`` raises like :func:`recognition_rate_at_k`.

    >>> gallery, labels = np.float32([[1], [2]]), np.int32([1, 2])
    >>> value, update = streaming_mean_cmc_at_k(np.float32([[0]]), labels[:1], gallery, labels, k=1)
    >>> value(), update()
    (variable(0.), variable(1.))
    >>> with chainer.Reporter():
    ...     chainer.report({"cmc@1": update(probe_y=labels[1:])})
    ...     chainer.get_current_reporter().observation
    {'cmc@1': variable(0.5)}
    """
    create_node = partial(
        RecognitionRateAtK, measure, validate_positive_integer("k", k), ignore_label
    )
    return _create_stream(create_node, probe_x, probe_y, gallery_x, gallery_y)


def streaming_mean_average_precision(
    probe_x: ArrayLike,
    probe_y: ArrayLike,
    gallery_x: ArrayLike,
    gallery_y: ArrayLike,
    good_mask: ArrayLike = None,
    measure: Measure = pdist,
    *,
    ignore_label: int | None = None,
) -> tuple[RunningMean, Update]:
    """Create a running mean of average precision, as :func:`mean_average_precision` defines it.

    Every probe with a match has the same weight. Embeddings that are not finite make the mean NaN
    until it is reset. ``streaming_mean_averge_precision`` is the original's name for this function.

    Args:
        probe_x: The probes' embeddings, (N, L), as an array or Variable.
        probe_y: The probes' labels, (N,) integers.
        gallery_x: The gallery's embeddings, (M, L).
        gallery_y: The gallery's labels, (M,) integers.
        good_mask: (N, M), 0 where a pair is ignored. None keeps all pairs.
        measure: :func:`pdist`, :func:`cosine_distance`, or any callable that maps the probes and
            the gallery to (N, M) distances.
        ignore_label: Items with this label are excluded. By default none is, as in the original.

    Returns:
        ``(value, update)``, as :func:`streaming_mean_cmc_at_k` does.

    Raises:
        ValueError: From ``update``, if it replaces the probes or the gallery but not the
            ``good_mask`` given here. It also raises like :func:`mean_average_precision`.

    >>> gallery, labels = np.float32([[1], [2]]), np.int32([2, 1])
    >>> probe = np.float32([[0]])
    >>> value, update = streaming_mean_average_precision(probe, labels[1:], gallery, labels)
    >>> with chainer.Reporter():
    ...     chainer.report({"mAP": update()})
    ...     chainer.get_current_reporter().observation
    {'mAP': variable(0.5)}
    """
    create_node = partial(MeanAveragePrecision, measure, ignore_label=ignore_label)
    return _create_stream(create_node, probe_x, probe_y, gallery_x, gallery_y, good_mask=good_mask)


#: The original's spelling.
streaming_mean_averge_precision = streaming_mean_average_precision
