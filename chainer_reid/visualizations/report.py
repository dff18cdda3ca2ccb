"""One self-contained HTML page about a split."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import numpy as np

from chainer_reid._evaluation.analysis import Analysis, Ranking
from chainer_reid._evaluation.bootstrap import bootstrap
from chainer_reid._evaluation.scores import SCORE_LABELS
from chainer_reid.io.split import Split
from chainer_reid.visualizations import plots
from chainer_reid.visualizations.items import ItemReader
from chainer_reid.visualizations.pages import render_image, write_page

_STRIP_SIZE = (9, 2.2)


def write_report(
    path: str | os.PathLike[str],
    split: Split,
    analysis: Analysis,
    images: str | os.PathLike[str] | None = None,
    *,
    seed: int = 0,
) -> int:
    """Write the scores, plots and worst queries of an analysis as one HTML page.

    The page has no scripts and refers to no other file. It contains thumbnails of the images that
    it shows.

    Args:
        path: The HTML file, which is replaced atomically.
        split: The evaluated :class:`Split`.
        analysis: The output of :meth:`Split.analyse`.
        images: The directory in which, or in whose immediate subdirectories, the longest trailing
            part of each image's path is searched. The default is the split's
            ``query_image_directory`` and ``gallery_image_directory``, outside which no image is
            read. Without those, the page has no images.
        seed: Non-negative seed of the bootstrap that gives the confidence intervals.

    Returns:
        The number of queries that are shown with images.

    Raises:
        ValueError: If ``path`` is one of the split's input files, or its directory does not
            exist.
        OSError: If ``path`` cannot be written.

    >>> split = Split(query=[[0], [1], [3], [9]], query_ids=[1, 1, 2, 2])
    >>> write_report("report.html", split, split.analyse())
    0
    """
    result = analysis.result
    charts = {
        "CMC curve": partial(plots.plot_cmc, result),
        "Distances": partial(plots.plot_distances, analysis.histograms),
    }
    if analysis.roc is not None:
        charts["ROC curve"] = partial(plots.plot_roc, analysis.roc)
    cameras = []
    if split.query_cams is not None:
        charts["Scores by camera"] = partial(plots.plot_cameras, result, split.query_cams)
        cameras = plots.compute_query_camera_scores(result, split.query_cams)
    if analysis.cameras is not None:
        charts["mAP by camera pair"] = partial(plots.plot_camera_pairs, analysis.cameras)
    identity_count = len(np.unique(result.query_ids[~np.isnan(result.ap)]))
    reader = ItemReader(split, images)
    worst = [_describe_ranking(ranking, reader) for ranking in analysis.worst]
    rank_labels = {"rank1": "rank-1", "rank5": "rank-5", "rank10": "rank-10"}
    write_page(
        path,
        "report.html",
        split,
        charts,
        sources=[source.name for source in split.sources],
        result=result,
        scores=result.summary(),
        labels={**rank_labels, **SCORE_LABELS, **{name: name for name in result.scores}},
        intervals=bootstrap(result, seed=seed) if identity_count > 1 else {},
        thresholds=analysis.histograms.thresholds,
        cameras=cameras,
        worst=worst,
    )
    return sum(entry["strip"] is not None for entry in worst)


def _describe_ranking(ranking: Ranking, reader: ItemReader) -> dict[str, Any]:
    (query,) = reader.read_items("query", [ranking.query])
    indices, is_match = list(ranking.items), list(ranking.is_match)
    ranks = list(range(1, len(indices) + 1))
    if ranking.nearest_match not in indices:
        indices.append(ranking.nearest_match)
        is_match.append(True)
        ranks.append(ranking.nearest_match_rank)
    items, strip = reader.read_items("gallery", indices), None
    if any(item.thumbnail is not None for item in [query, *items]):
        thumbnails = [item.thumbnail for item in items]
        draw = partial(plots.plot_ranking, query.thumbnail, thumbnails, is_match, ranks=ranks)
        strip = render_image(draw, _STRIP_SIZE)
    return {
        "ranking": ranking,
        "query": query,
        "nearest": items[: len(ranking.items)],
        "nearest_match": items[indices.index(ranking.nearest_match)],
        "rows": list(zip(ranks, items, is_match)),
        "strip": strip,
    }
