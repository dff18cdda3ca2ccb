"""Plots that take and return matplotlib axes, and the HTML reports that contain them."""

from chainer_reid.visualizations.comparison import write_comparison_report
from chainer_reid.visualizations.plots import (
    plot_camera_pairs,
    plot_cameras,
    plot_cmc,
    plot_distances,
    plot_ranking,
    plot_roc,
)
from chainer_reid.visualizations.report import write_report

__all__ = [
    "plot_camera_pairs",
    "plot_cameras",
    "plot_cmc",
    "plot_distances",
    "plot_ranking",
    "plot_roc",
    "write_comparison_report",
    "write_report",
]
