"""Confidence intervals by a cluster bootstrap: an identity's queries succeed or fail together."""

from __future__ import annotations

import numbers
from typing import NamedTuple

import numpy as np

from chainer_reid._core import tuning
from chainer_reid._core.partition import split_by_size
from chainer_reid._core.validation import validate_positive_integer
from chainer_reid._evaluation.result import Result

_PER_QUERY_ATTRIBUTES = {"mAP": "ap", "rank1": "top1"}


class Interval(NamedTuple):
    """A score, or a difference of scores, and its confidence interval.

    Attributes:
        value: The value on the queries as given.
        low: The interval's lower bound.
        high: The interval's upper bound.

    >>> from chainer_reid import evaluate
    >>> bootstrap(evaluate([[0], [1], [8], [9]], [1, 1, 2, 2]))["rank1"]
    Interval(value=1.0, low=1.0, high=1.0)
    """

    value: float
    low: float
    high: float


def bootstrap(
    result: Result, *, confidence: float = 0.95, n_resamples: int = 4000, seed: int = 0
) -> dict[str, Interval]:
    r"""Estimate confidence intervals with a cluster bootstrap over query identities.

    Each resample draws :math:`n` of the :math:`n` identities with replacement, with all their
    queries. The interval is between the resampled scores' quantiles :math:`p` and :math:`1 - p`,

    .. math:: p = \Phi\left(\sqrt{n / (n - 1)} \; t_{n - 1}^{-1}((1 - c) / 2)\right),

    where :math:`c` is ``confidence`` and :math:`t_{n - 1}` is Student's distribution function. This
    is the expanded percentile interval of Hesterberg, "What Teachers Should Know About the
    Bootstrap" (2015). It covers the sampling of queries, not another gallery or training run.

    Args:
        result: Output of :func:`evaluate`, with valid queries of at least 2 identities.
        confidence: Confidence level, in (0, 1).
        n_resamples: Number of bootstrap resamples, at least 1.
        seed: Non-negative seed of the random number generator.

    Returns:
        An :class:`Interval` for each of the keys ``'mAP'`` and ``'rank1'``.

    Raises:
        ValueError: If an argument is out of range, or only one identity has valid queries.

    >>> from chainer_reid import evaluate
    >>> ids = np.arange(400) // 4
    >>> noise = np.random.RandomState(0).normal(0, 0.4, (400, 1))
    >>> value, low, high = bootstrap(evaluate(ids[:, None] + noise, ids))["mAP"]
    >>> low < value < high
    True
    """
    scores = np.array([getattr(result, name) for name in _PER_QUERY_ATTRIBUTES.values()])
    return _compute_intervals(scores, result.query_ids, confidence, n_resamples, seed)


def compare(
    first: Result,
    second: Result,
    *,
    confidence: float = 0.95,
    n_resamples: int = 4000,
    seed: int = 0,
) -> dict[str, Interval]:
    """Estimate confidence intervals for the difference ``second - first``, on the same queries.

    It is :func:`bootstrap` of each query's difference, so the variance that both results share
    cancels. A difference is significant if its interval excludes 0.

    Args:
        first: Output of :func:`evaluate`.
        second: Output of :func:`evaluate`, with the same queries in the same order.
        confidence: Confidence level, in (0, 1).
        n_resamples: Number of bootstrap resamples, at least 1.
        seed: Non-negative seed of the random number generator.

    Returns:
        An :class:`Interval` for each of the keys ``'mAP'`` and ``'rank1'``.

    Raises:
        ValueError: If the results have or skip different queries, or an argument is out of range.

    >>> from chainer_reid import evaluate
    >>> ids = np.arange(400) // 4
    >>> noise = np.random.RandomState(0).normal(0, 1, (400, 1))
    >>> weak, strong = (evaluate(ids[:, None] + size * noise, ids) for size in (0.5, 0.2))
    >>> compare(weak, strong)["mAP"].low > 0
    True
    """
    if first.query_ids.tolist() != second.query_ids.tolist():
        raise ValueError(
            "the results must have the same queries in the same order; query_ids differ"
        )
    if not np.array_equal(np.isnan(first.ap), np.isnan(second.ap)):
        raise ValueError("the results skip different queries; score both on the same split")
    differences = np.array(
        [getattr(second, name) - getattr(first, name) for name in _PER_QUERY_ATTRIBUTES.values()]
    )
    return _compute_intervals(differences, first.query_ids, confidence, n_resamples, seed)


def _compute_intervals(
    scores: np.ndarray, ids: np.ndarray, confidence: float, n_resamples: int, seed: int
) -> dict[str, Interval]:
    from scipy import special

    n_resamples = validate_positive_integer("n_resamples", n_resamples)
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, such as 0.95, not {confidence!r}")
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise ValueError(f"seed must be an integer that is not negative, but it is {seed!r}")
    valid = ~np.isnan(scores[0])
    _, identity_indices, sizes = np.unique(ids[valid], return_inverse=True, return_counts=True)
    identity_count = len(sizes)
    if identity_count < 2:
        raise ValueError(
            "an interval needs scored queries of at least 2 identities, but there is 1"
        )
    totals = np.array([np.bincount(identity_indices, row[valid]) for row in scores])
    random, means = np.random.default_rng(seed), []
    for block in split_by_size(n_resamples, tuning.CHUNK_ELEMENTS // identity_count):
        drawn = random.integers(identity_count, size=(block.stop - block.start, identity_count))
        means.append([total[drawn].sum(axis=1) for total in totals] / sizes[drawn].sum(axis=1))
    # Plain percentiles would be too narrow for few identities.
    tail = special.ndtr(
        special.stdtrit(identity_count - 1, (1 - confidence) / 2)
        * np.sqrt(identity_count / (identity_count - 1))
    )
    lower_bounds, upper_bounds = np.quantile(np.hstack(means), [tail, 1 - tail], axis=1).tolist()
    values = scores[:, valid].mean(axis=1).tolist()
    return dict(zip(_PER_QUERY_ATTRIBUTES, map(Interval, values, lower_bounds, upper_bounds)))
