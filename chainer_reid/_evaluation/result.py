"""What an evaluation returns."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from chainer_reid._core.validation import validate_positive_integer
from chainer_reid._evaluation.scores import SCORE_LABELS

#: ``Result.cmc`` holds at least this many ranks.
MIN_CMC_RANKS = 100


class CMC(np.ndarray):
    """A CMC curve. It is stored until it reaches 1, and can be indexed or sliced past its end."""

    def __getitem__(self, key: Any) -> Any:
        curve = np.asarray(self)
        if isinstance(key, slice) and key.stop is not None and key.stop > len(curve):
            return np.pad(curve, (0, key.stop - len(curve)), "edge")[key]
        if (
            isinstance(key, (numbers.Integral, list, np.ndarray))
            and np.asarray(key).dtype.kind in "iu"
        ):
            return curve[np.minimum(np.asarray(key, np.int64), len(curve) - 1)]
        return curve[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]  # what is computed from a curve is a plain array

    def __repr__(self) -> str:
        return repr(np.asarray(self))


@dataclass(frozen=True)
class Threshold:
    """The verification threshold that accepts the most matches within a false positive rate.

    A pair is accepted if ``distance <= threshold``. The rates are over all pairs that are not
    ignored, and are exact, without interpolation.

    Attributes:
        max_fpr: The false positive rate that was requested.
        tpr: The fraction of the matches that are accepted.
        fpr: The fraction of the non-matches that are accepted, at most ``max_fpr``.
        threshold: The smallest with this ``tpr``, or ``-inf`` if no match can be accepted.
        unit: The kind of distance that ``threshold`` is.

    >>> from chainer_reid import evaluate_distances
    >>> evaluate_distances([[1, 2, 3, 4, 5]], [1], [2, 1, 3, 4, 1], fpr=0.5).thresholds
    (Threshold(max_fpr=0.5, tpr=0.5, fpr=0.333..., threshold=2.0, unit='given distance'),)
    """

    max_fpr: float
    tpr: float
    fpr: float
    threshold: float
    unit: str


@dataclass(frozen=True)
class OpenSetPoint:
    """The detection and identification rate (DIR) within a false positive identification rate.

    A query is accepted if its nearest item that is not ignored is at ``distance <= threshold``.
    The impostors are the queries without a match.

    Attributes:
        max_fpir: The false positive identification rate that was requested.
        dir: Of the queries with a match, the fraction that are accepted with a match at rank 1.
        fpir: The fraction of the impostors that are accepted, at most ``max_fpir``.
        threshold: The largest within ``max_fpir``, or ``inf`` if every query may be accepted.
        unit: The kind of distance that ``threshold`` is.

    >>> from chainer_reid import evaluate_distances
    >>> (point,) = evaluate_distances([[1, 9], [9, 4], [3, 8]], [1, 2, 7], [1, 2], fpir=0).open_set
    >>> point.dir, point.fpir, round(point.threshold, 6)
    (0.5, 0.0, 3.0)
    """

    max_fpir: float
    dir: float
    fpir: float
    threshold: float
    unit: str


@dataclass(frozen=True, eq=False)
class RocCurve:
    """Exact points of the ROC curve over all pairs that are not ignored, from (0, 0) to (1, 1).

    Beyond 256 distinct match distances the points are subsampled, but ``eer`` is still that of the
    complete curve.

    Attributes:
        fpr: (P,) the fraction of the non-matches that each threshold accepts.
        tpr: (P,) the fraction of the matches that it accepts.
        thresholds: (P,) ascending. A pair is accepted if ``distance <= threshold``.
        eer: The equal error rate, where ``fpr = 1 - tpr``, interpolated linearly across a tie.
        unit: The kind of distance that ``thresholds`` are.

    >>> from chainer_reid import evaluate_distances
    >>> roc = evaluate_distances([[1, 2, 3, 4]], [1], [1, 2, 1, 2], roc=True).roc
    >>> roc.eer, roc.tpr.tolist()
    (0.5, [0.0, 0.0, 0.5, 0.5, 1.0, 1.0])
    """

    fpr: np.ndarray
    tpr: np.ndarray
    thresholds: np.ndarray
    eer: float
    unit: str


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    r"""The scores of one split, from :func:`evaluate`. Printing it shows a table.

    Let a query's :math:`R` matches have the ranks :math:`r_1 < \dots < r_R`, counted from 1
    without the ignored pairs. Each score is a mean over the queries that have a match, and is in
    [0, 1]. The formulas below are for one query. An array of shape (N,) follows the order of the
    queries, and is NaN where a query was skipped or excluded.

    The option ``scores`` takes the following names, with a positive integer for ``k``. There,
    :math:`H` is the number of :math:`r_j \le k`, and :math:`S = \sum_{r_j \le k} j / r_j`.

    ====================== ===================================================================
    name                   value
    ====================== ===================================================================
    ``map@k``              :math:`S / \min(R, k)`
    ``map_cut@k``          :math:`S / R`
    ``map_hits@k``         :math:`S / H`, or 0 if :math:`H = 0`
    ``precision@k``        :math:`H / k`
    ``mp@k``               the precision at rank :math:`\min(k, r_R)`
    ``hit_rate@k``         1 if :math:`r_1 \le k`, else 0
    ``recall_fraction@k``  :math:`H / R`
    ``recognition_rate@k`` :math:`H / \min(R, k)`
    ``ndcg@k``             :math:`\sum_{r_j \le k} 1 / \log_2(1 + r_j)`, divided by its maximum
    ``mrr``                :math:`1 / r_1`
    ====================== ===================================================================

    mINP is from Ye et al., "Deep Learning for Person Re-identification: A Survey and Outlook"
    (TPAMI 2022), and MAP@R from Musgrave et al., "A Metric Learning Reality Check" (ECCV 2020).

    Attributes:
        mAP: The mean average precision, :math:`\frac{1}{R} \sum_j j / r_j`.
        mAP_trapezoid: The same by the trapezoid rule,
            :math:`\frac{1}{2R} \sum_j (j / r_j + (j - 1) / (r_j - 1))`, where the second term is
            1 at :math:`r_j = 1`.
        mINP: The mean inverse negative penalty, :math:`R / r_R`.
        map_at_r: MAP@R, :math:`\frac{1}{R} \sum_{r_j \le R} j / r_j`.
        r_precision: The number of :math:`r_j \le R`, divided by :math:`R`.
        cmc: The cumulative matching characteristic. ``cmc[k - 1]`` is 1 if :math:`r_1 \le k`,
            else 0. It is an array that can be indexed and sliced past its end.
        ap: (N,) each query's average precision.
        inp: (N,) each query's inverse negative penalty.
        first_rank: (N,) each query's :math:`r_1`, or its expectation with ``ties='expected'``.
        top1: (N,) each query's contribution to ``cmc[0]``.
        query_ids: (N,) the queries' ids. With ``RelevanceLists``, their indices.
        n_valid: The number of queries that had a match.
        n_skipped: The number of queries that had none.
        n_ignored: The number of queries and gallery items that ``ignore_label`` excluded.
        protocol: A description of the rules, the distance and the treatment of ties.
        thresholds: A :class:`Threshold` for each rate in ``fpr``.
        scores: A dict with the value of each name in ``scores``.
        open_set: An :class:`OpenSetPoint` for each rate in ``fpir``.
        roc: A :class:`RocCurve` with ``roc=True``, and otherwise None.
        match_ranks: With ``return_ranks=True``, a tuple with each query's array of :math:`r_j`,
            or of their expectations with ``ties='expected'``. Otherwise None.

    >>> from chainer_reid import evaluate_distances
    >>> result = evaluate_distances([[1, 2, 3, 4, 5]], [1], [2, 1, 3, 4, 1], scores=["mrr"])
    >>> result.mAP, result.mINP, result.cmc[:3].tolist(), result.scores
    (0.45, 0.4, [0.0, 1.0, 1.0], {'mrr': 0.5})
    """

    mAP: float
    mAP_trapezoid: float
    mINP: float
    map_at_r: float
    r_precision: float
    cmc: np.ndarray
    ap: np.ndarray
    inp: np.ndarray
    first_rank: np.ndarray
    top1: np.ndarray
    query_ids: np.ndarray
    n_valid: int
    n_skipped: int
    n_ignored: int
    protocol: str
    thresholds: tuple[Threshold, ...] = ()
    scores: dict[str, float] = field(default_factory=dict)
    open_set: tuple[OpenSetPoint, ...] = ()
    roc: RocCurve | None = None
    match_ranks: tuple[np.ndarray, ...] | None = None

    def _get_cmc_at(self, rank: int) -> float:
        rank = min(validate_positive_integer("each of ranks", rank), len(self.cmc))
        return float(self.cmc[rank - 1])

    def summary(self, ranks: Sequence[int] = (1, 5, 10)) -> dict[str, float]:
        """Return the scalar scores by name.

        Args:
            ranks: The ranks of the CMC curve to include, counted from 1.

        Returns:
            A dict with ``mAP`` and the other scalar scores, a key such as ``rank1`` for each rank,
            and those that were requested, such as ``map@100``, ``tpr@0.01``, ``dir@0.01`` and
            ``eer``.

        Raises:
            ValueError: If a rank is not an integer of at least 1.
        """
        return {
            **{name: getattr(self, name) for name in SCORE_LABELS},
            **{f"rank{rank}": self._get_cmc_at(rank) for rank in ranks},
            **self.scores,
            **{f"tpr@{point.max_fpr:g}": point.tpr for point in self.thresholds},
            **{f"dir@{point.max_fpir:g}": point.dir for point in self.open_set},
            **({"eer": self.roc.eer} if self.roc else {}),
        }

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to values that ``json.dumps`` accepts.

        Returns:
            A dict of every attribute, with lists for arrays and None for NaN and infinities.
        """
        return _convert_to_builtin(asdict(self))

    def table(self, ranks: Sequence[int] = (1, 5, 10)) -> str:
        """Format the scores as a table.

        Args:
            ranks: The ranks of the CMC curve to include, counted from 1.

        Returns:
            The text that printing the result shows, with these ranks.

        Raises:
            ValueError: If a rank is not an integer of at least 1.
        """
        rows = [(f"rank-{rank}", f"{self._get_cmc_at(rank):.4f}") for rank in ranks]
        rows += [(label, f"{getattr(self, name):.4f}") for name, label in SCORE_LABELS.items()]
        rows += [(name, f"{value:.4f}") for name, value in self.scores.items()]
        rows += [
            (
                f"TPR at FPR {point.max_fpr:g}",
                f"{point.tpr:.4f}  ({point.unit} <= {point.threshold:.6g}, FPR {point.fpr:.4g})",
            )
            for point in self.thresholds
        ]
        rows += [
            (
                f"DIR at FPIR {point.max_fpir:g}",
                f"{point.dir:.4f}  ({point.unit} <= {point.threshold:.6g}, FPIR {point.fpir:.4g})",
            )
            for point in self.open_set
        ]
        rows += [("EER", f"{self.roc.eer:.4f}")] if self.roc else []
        rows += [
            ("protocol", self.protocol),
            ("queries", f"{self.n_valid} scored, {self.n_skipped} skipped without a match"),
            ("ignored items", str(self.n_ignored)),
        ]
        return format_rows(rows)

    def __repr__(self) -> str:
        return self.table()


def format_rows(rows: Sequence[tuple[str, str]]) -> str:
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"{label:<{width}}  {text}" for label, text in rows)


def _convert_to_builtin(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _convert_to_builtin(item) for name, item in value.items()}
    if isinstance(value, (tuple, np.ndarray)):
        return list(map(_convert_to_builtin, value if isinstance(value, tuple) else value.tolist()))
    return None if isinstance(value, float) and not np.isfinite(value) else value
