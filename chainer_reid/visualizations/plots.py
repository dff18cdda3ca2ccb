"""Each function draws on ``ax``, or on pyplot's current axes, and returns those axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from chainer_reid._core.labels import as_labels
from chainer_reid._core.validation import check_length, validate_positive_integer
from chainer_reid._evaluation.analysis import Histograms
from chainer_reid._evaluation.cameras import CameraScores
from chainer_reid._evaluation.result import Result, RocCurve

# Blue and orange are distinguishable with color blindness.
MATCH_COLOR, NON_MATCH_COLOR = "#0072b2", "#d55e00"

#: A plot by camera shows this many cameras, those with the most queries.
MAX_CAMERAS = 30

_MAX_ANNOTATED_CAMERAS = 8
_MAX_LABEL_LENGTH = 16


def _prepare_axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.gca()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def shorten_label(label: object) -> str:
    """Return the printable characters of a user's label, at most as many as fit on an axis."""
    text = "".join(filter(str.isprintable, str(label)))
    return text if len(text) <= _MAX_LABEL_LENGTH else f"…{text[1 - _MAX_LABEL_LENGTH :]}"


def _label_cameras(ax: Axes, cameras: Sequence[object]) -> None:
    names = list(map(shorten_label, cameras))
    needs_rotation = sum(map(len, names)) > 40
    ax.set_xticks(range(len(names)), names, parse_math=False, rotation=90 if needs_rotation else 0)


def _select_largest(sizes: np.ndarray) -> np.ndarray:
    return np.sort((-sizes).argsort(kind="stable")[:MAX_CAMERAS])


def plot_cmc(
    result: Result, ax: Axes | None = None, *, max_rank: int = 20, label: str | None = None
) -> Axes:
    """Draw the CMC curve. Call it again with the same axes to compare models.

    The value at rank k is the fraction of queries that have a match among their k nearest items.

    Args:
        result: The output of :func:`evaluate`.
        ax: The axes to draw on. The default is pyplot's current axes.
        max_rank: The last rank to draw.
        label: The curve's entry in the legend.

    Returns:
        The axes.

    Raises:
        ValueError: If ``max_rank`` is not a positive integer.

    >>> from chainer_reid import evaluate
    >>> ax = plot_cmc(evaluate([[0], [1], [3], [9]], [1, 1, 2, 2]), max_rank=3)
    >>> ax.lines[-1].get_ydata().tolist()
    [0.75, 0.75, 1.0]
    """
    ax = _prepare_axes(ax)
    rates = result.cmc[: validate_positive_integer("max_rank", max_rank)]
    ax.plot(np.arange(1, len(rates) + 1), rates, marker="o", markersize=3, label=label)
    ax.set(xlabel="rank", ylabel="fraction of queries matched", ylim=(0, 1.02))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.3)
    if label:
        ax.legend()
    return ax


def plot_distances(histograms: Histograms, ax: Axes | None = None) -> Axes:
    """Draw the densities of match and non-match distances, and a line at each threshold.

    Each density has the area 1. The first and the last bin include all distances beyond them.

    Args:
        histograms: The field ``histograms`` of :meth:`Split.analyse`. Its thresholds are those of
            the option ``fpr``, by default 0.01.
        ax: The axes to draw on. The default is pyplot's current axes.

    Returns:
        The axes.

    >>> from chainer_reid import Split
    >>> from matplotlib.figure import Figure
    >>> split = Split(query=[[0], [1], [3], [9]], query_ids=[1, 1, 2, 2])
    >>> ax = plot_distances(split.analyse().histograms, Figure().subplots())
    >>> [patch.get_label() for patch in ax.patches]
    ['4 matches', '8 non-matches']
    """
    ax = _prepare_axes(ax)
    for name, counts, color in (
        ("matches", histograms.matches, MATCH_COLOR),
        ("non-matches", histograms.non_matches, NON_MATCH_COLOR),
    ):
        widths = np.diff(histograms.edges)
        density = np.divide(
            counts / max(int(counts.sum()), 1), widths, np.zeros(len(widths)), where=widths > 0
        )
        ax.stairs(
            density,
            histograms.edges,
            fill=True,
            alpha=0.6,
            color=color,
            label=f"{counts.sum():,} {name}",
        )
    for point, dashes in zip(histograms.thresholds, ("--", ":", "-.") * len(histograms.thresholds)):
        if math.isfinite(point.threshold):
            label = f"TPR {point.tpr:.3f} at FPR {point.max_fpr:g}"
            ax.axvline(point.threshold, color="black", linestyle=dashes, linewidth=1, label=label)
    ax.set(xlabel=histograms.unit, ylabel="density")
    ax.margins(y=0.35)  # space for the legend
    ax.legend(frameon=False, fontsize="small")
    return ax


def plot_roc(roc: RocCurve, ax: Axes | None = None) -> Axes:
    """Draw the ROC curve on a logarithmic axis of false positive rates, and mark its EER.

    Args:
        roc: A :class:`RocCurve`, from :meth:`Split.analyse` or ``evaluate(..., roc=True).roc``.
        ax: The axes to draw on. The default is pyplot's current axes.

    Returns:
        The axes.

    >>> from chainer_reid import evaluate
    >>> from matplotlib.figure import Figure
    >>> result = evaluate([[0], [1], [8], [9]], [1, 1, 2, 2], roc=True)
    >>> plot_roc(result.roc, Figure().subplots()).lines[-1].get_label()
    'EER 0.0000'
    """
    ax = _prepare_axes(ax)
    min_rate = min(roc.fpr[roc.fpr > 0].min(), 0.01)
    (line,) = ax.plot(roc.fpr, roc.tpr)
    label = f"EER {roc.eer:.4f}"
    ax.plot(max(roc.eer, min_rate), 1 - roc.eer, "o", color=line.get_color(), label=label)
    ax.set(xscale="log", xlim=(min_rate, 1), ylim=(0, 1.02))
    # The default labels need matplotlib's formula parser, which is slow to start.
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_major_locator(LogLocator(numticks=6))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    ax.grid(alpha=0.3)
    ax.legend(frameon=False, fontsize="small")
    return ax


class QueryCameraScores(NamedTuple):
    camera: int | str
    query_count: int
    mAP: float
    rank1: float


def compute_query_camera_scores(result: Result, query_cams: ArrayLike) -> list[QueryCameraScores]:
    """Return the scores of each camera's queries, for at most ``MAX_CAMERAS`` cameras."""
    cams, valid = as_labels("query_cams", query_cams), ~np.isnan(result.ap)
    check_length("query_cams", cams, len(valid), f"the result has {len(valid)} queries")
    names, codes, counts = np.unique(cams[valid], return_inverse=True, return_counts=True)
    means = [
        (np.bincount(codes, scores[valid]) / counts).tolist() for scores in (result.ap, result.top1)
    ]
    rows = list(map(QueryCameraScores, names.tolist(), counts.tolist(), *means))
    return [rows[index] for index in _select_largest(counts)]


def plot_cameras(result: Result, query_cams: ArrayLike, ax: Axes | None = None) -> Axes:
    """Draw mAP and rank-1 by the queries' camera, for the 30 cameras with the most queries.

    Args:
        result: The output of :func:`evaluate`.
        query_cams: The camera of each query, (N,).
        ax: The axes to draw on. The default is pyplot's current axes.

    Returns:
        The axes.

    Raises:
        ValueError: If ``query_cams`` does not have one entry per query.

    >>> from chainer_reid import evaluate
    >>> from matplotlib.figure import Figure
    >>> cams = ["hall", "door", "hall", "door"]
    >>> result = evaluate([[0], [1], [3], [9]], [1, 1, 2, 2], query_cams=cams)
    >>> ax = plot_cameras(result, cams, Figure().subplots())
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['door', 'hall']
    """
    ax = _prepare_axes(ax)
    cameras, _, mean_ap, rank1 = zip(*compute_query_camera_scores(result, query_cams))
    positions = np.arange(len(cameras))
    ax.bar(positions - 0.2, mean_ap, 0.4, label="mAP", color=MATCH_COLOR)
    ax.bar(positions + 0.2, rank1, 0.4, label="rank-1", color="#56b4e9")
    _label_cameras(ax, cameras)
    ax.set(xlabel="the query's camera", ylim=(0, 1.15), yticks=np.linspace(0, 1, 6))
    ax.legend(frameon=False, fontsize="small", ncols=2, loc="upper right")
    return ax


def plot_camera_pairs(scores: CameraScores, ax: Axes | None = None) -> Axes:
    """Draw mAP as a heat map, by the query's camera and the gallery's.

    A cell scores one camera's queries against one camera's gallery items, and is gray if they have
    no match. Each axis has the 30 cameras with the most scored queries.

    Args:
        scores: The field ``cameras`` of :meth:`Split.analyse`.
        ax: The axes to draw on. The default is pyplot's current axes.

    Returns:
        The axes.

    >>> from chainer_reid import Split
    >>> from matplotlib.figure import Figure
    >>> split = Split(query=[[0], [1], [3], [9]], query_ids=[1, 1, 2, 2], query_cams=[1, 2, 1, 2])
    >>> ax = plot_camera_pairs(split.analyse().cameras, Figure().subplots())
    >>> [text.get_text() for text in ax.texts]
    ['0.75', '1.00']
    """
    ax = _prepare_axes(ax)
    rows, columns = (_select_largest(scores.query_counts.sum(axis=axis)) for axis in (1, 0))
    values = scores.mAP[np.ix_(rows, columns)]
    ax.set_facecolor("0.85")
    edges = (np.arange(len(indices) + 1) - 0.5 for indices in (columns, rows))
    mesh = ax.pcolormesh(*edges, np.ma.masked_invalid(values), cmap="viridis", vmin=0, vmax=1)
    ax.figure.colorbar(mesh, ax=ax, label="mAP")
    is_small = max(values.shape) <= _MAX_ANNOTATED_CAMERAS
    for row, column in np.argwhere(~np.isnan(values)) if is_small else ():
        value = values[row, column]
        color = "black" if value > 0.55 else "white"
        ax.text(column, row, f"{value:.2f}", color=color, ha="center", va="center", size="small")
    _label_cameras(ax, scores.gallery_cams[columns].tolist())
    names = list(map(shorten_label, scores.query_cams[rows].tolist()))
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.tick_params(labelsize="medium" if is_small else "x-small")
    ax.set(xlabel="the gallery's camera", ylabel="the query's camera", ylim=(len(rows) - 0.5, -0.5))
    return ax


def plot_ranking(
    query: ArrayLike | None,
    ranked: Sequence[ArrayLike | None],
    is_match: Sequence[bool],
    ax: Axes | None = None,
    *,
    ranks: Sequence[int] | None = None,
) -> Axes:
    """Draw a query's image, then its ranked images in blue frames (matches) or orange ones.

    Args:
        query: An image that ``imshow`` accepts, such as (height, width, 3), or None for an empty
            frame.
        ranked: K gallery images in rank order, in the same form.
        is_match: Whether each ranked image matches the query, (K,).
        ax: The axes to draw on. The default is pyplot's current axes.
        ranks: The rank of each image, (K,). The default is 1, 2, and so on.

    Returns:
        The axes.

    Raises:
        ValueError: If ``is_match`` or ``ranks`` does not have one entry per ranked image.

    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> image = np.zeros((128, 64, 3))
    >>> ax = plot_ranking(image, [image, image], [False, True], Figure().subplots(), ranks=[1, 40])
    >>> [text.get_text() for text in ax.texts]
    ['query', '1', '40 match']
    """
    ranks = range(1, len(ranked) + 1) if ranks is None else ranks
    for name, values in ("is_match", is_match), ("ranks", ranks):
        check_length(name, values, len(ranked), f"ranked has {len(ranked)}")
    ax = _prepare_axes(ax)
    images = [query, *ranked]
    shape = next((np.shape(image) for image in images if image is not None), (1, 1))
    height = shape[0] / shape[1]
    captions = ["query", *(f"{rank}{' match' * bool(x)}" for rank, x in zip(ranks, is_match))]
    # A wider gap follows the query, and stands for omitted ranks.
    lefts = np.cumsum([0, *np.where(np.diff([-1, *ranks]) > 1, 1.45, 1.15)])
    colors = ["black", *(MATCH_COLOR if x else NON_MATCH_COLOR for x in is_match)]
    for left, image, caption, color in zip(lefts.tolist(), images, captions, colors):
        if image is not None:
            ax.imshow(image, extent=(left, left + 1, 0, height), cmap="gray")
        ax.add_patch(Rectangle((left, 0), 1, height, fill=False, edgecolor=color, linewidth=2.5))
        ax.text(left + 0.5, -0.08, caption, color=color, ha="center", va="top", fontsize="small")
    ax.set(xlim=(-0.05, lefts[-1] + 1.2), ylim=(-0.35, height + 0.05), aspect="equal")
    ax.set_axis_off()
    return ax
