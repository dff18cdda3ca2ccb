"""One self-contained HTML page that compares models on one split."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from chainer_reid._evaluation.bootstrap import Interval, compare
from chainer_reid._evaluation.result import Result
from chainer_reid.io.split import Split
from chainer_reid.visualizations import plots
from chainer_reid.visualizations.items import ItemReader
from chainer_reid.visualizations.pages import render_image, write_page

_CHANGED_QUERY_COUNT = 6


def write_comparison_report(
    path: str | os.PathLike[str],
    split: Split,
    results: Mapping[str, Result],
    images: str | os.PathLike[str] | None = None,
    *,
    confidence: float = 0.95,
    seed: int = 0,
) -> int:
    """Write paired intervals against the first model, and the queries that changed most.

    The intervals are those of :func:`compare`. They are not corrected for the number of models.

    Args:
        path: The HTML file, which is replaced atomically.
        split: The :class:`Split`, for the queries' labels and names.
        results: Each model's :class:`Result` on that split, by name. The first is the baseline.
        images: The directory with the images, as in :func:`write_report`.
        confidence: Confidence level, in (0, 1).
        seed: Non-negative seed of the bootstrap.

    Returns:
        The number of queries that are shown with images.

    Raises:
        ValueError: If there are fewer than two results, if their queries differ, or if ``path``
            is one of the split's input files.
        OSError: If ``path`` cannot be written.

    >>> old = Split(query=[[0], [4], [3], [9]], query_ids=[1, 1, 2, 2])
    >>> new = Split(query=[[0], [1], [8], [9]], query_ids=[1, 1, 2, 2])
    >>> write_comparison_report("models.html", old, {"old": old.evaluate(), "new": new.evaluate()})
    0
    """
    if len(results) < 2:
        raise ValueError(f"results must have at least 2 models, but it has {len(results)}")
    (baseline_name, baseline), *others = results.items()
    differences = {
        name: compare(baseline, result, confidence=confidence, seed=seed) for name, result in others
    }
    reader = ItemReader(split, images)
    changes = {name: _list_changes(reader, baseline, result) for name, result in others}
    charts = {
        "CMC curves": partial(_plot_curves, results),
        "Differences from the baseline": partial(_plot_differences, differences),
        "Each query's average precision": partial(_plot_average_precisions, results),
    }
    write_page(
        path,
        "comparison.html",
        split,
        charts,
        results=results,
        baseline_name=baseline_name,
        baseline=baseline,
        protocols=list(dict.fromkeys(result.protocol for result in results.values())),
        differences=differences,
        confidence=confidence,
        changes=changes,
    )
    groups = (group for model in changes.values() for group in model.values())
    return sum(query["image"] is not None for group in groups for query in group["queries"])


def _list_changes(
    reader: ItemReader, baseline: Result, result: Result
) -> dict[str, dict[str, Any]]:
    groups = {}
    for title, gains in (
        ("improved", result.ap - baseline.ap),
        ("worsened", baseline.ap - result.ap),
    ):
        count = int((gains > 0).sum())
        indices = (-gains).argsort(kind="stable")[: min(count, _CHANGED_QUERY_COUNT)].tolist()
        queries = [
            {"index": index, "item": item, "image": _render_thumbnail(item.thumbnail)}
            for index, item in zip(indices, reader.read_items("query", indices))
        ]
        groups[title] = {"count": count, "queries": queries}
    return groups


def _render_thumbnail(thumbnail: np.ndarray | None) -> str | None:
    if thumbnail is None:
        return None

    def draw(ax: Axes) -> None:
        ax.imshow(thumbnail)
        ax.set_axis_off()

    return render_image(draw, (1, 1))


def _plot_curves(results: Mapping[str, Result], ax: Axes) -> None:
    for result in results.values():
        plots.plot_cmc(result, ax)
    # Matplotlib omits a label that starts with an underscore.
    labels = [f" {plots.shorten_label(name)}" for name in results]
    legend = ax.legend(ax.lines, labels, fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)


def _plot_differences(differences: Mapping[str, Mapping[str, Interval]], ax: Axes) -> None:
    labels: list[str] = []
    for model_number, (name, intervals) in enumerate(differences.items(), 1):
        for score, (value, low, high) in intervals.items():
            ax.plot([low, high], [len(labels)] * 2, color=f"C{model_number}")
            ax.plot(value, len(labels), "o", color=f"C{model_number}")
            labels.append(f"{plots.shorten_label(name)}\n{score.replace('rank', 'rank-')}")
    ax.axvline(0, color="black", linewidth=1)
    ax.set_yticks(range(len(labels)), labels, parse_math=False, fontsize="small")
    ax.set(xlabel="difference", ylim=(len(labels) - 0.5, -0.5))
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.spines[["top", "right"]].set_visible(False)


def _plot_average_precisions(results: Mapping[str, Result], ax: Axes) -> None:
    baseline, *others = results.values()
    for model_number, result in enumerate(others, 1):
        # As vectors, thousands of points would make the page slow.
        style = {"color": f"C{model_number}", "alpha": 0.4, "rasterized": True}
        ax.scatter(baseline.ap, result.ap, s=6, linewidths=0, **style)  # type: ignore[arg-type]
    ax.plot([0, 1], [0, 1], color="black", linewidth=1)
    ax.set(xlabel="baseline", ylabel="other models")
    ax.spines[["top", "right"]].set_visible(False)
