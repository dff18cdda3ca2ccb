"""Rendering of self-contained HTML pages."""

from __future__ import annotations

import base64
import io
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from chainer_reid.io.split import Split
from chainer_reid.io.writing import atomic_text

_CHART_SIZE = (4.6, 3.2)
_MIN_INCHES = 0.05


def _encode_data_uri(data: io.BytesIO, subtype: str) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(data.getvalue()).decode()}"


def render_image(draw: Callable[..., object], max_size: tuple[float, float]) -> str:
    """Return the images that ``draw(ax=...)`` draws without axes, as the data URI of a PNG."""
    figure, data = Figure(dpi=130), io.BytesIO()
    ax = figure.add_axes((0, 0, 1, 1))
    draw(ax=ax)
    # Sizing the figure here avoids the two further drawings of matplotlib's automatic layout.
    size = np.array([np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim())])
    figure.set_size_inches(*np.maximum(size * (max_size / size).min(), _MIN_INCHES))
    figure.savefig(data, format="png", pil_kwargs={"compress_level": 3})
    return _encode_data_uri(data, "png")


def _render_chart(draw: Callable[..., object]) -> str:
    figure, data = Figure(_CHART_SIZE, dpi=130, layout="constrained"), io.BytesIO()
    # The browser renders an SVG's text, so glyphs that matplotlib's font lacks are irrelevant.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        draw(ax=figure.subplots())
        figure.savefig(data, format="svg")
    return _encode_data_uri(data, "svg+xml")


def write_page(
    path: str | os.PathLike[str],
    template: str,
    split: Split,
    charts: Mapping[str, Callable[..., object]],
    **values: object,
) -> None:
    """Fill a template, with the charts by title and the usage of the split's fields."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__), "templates"), autoescape=True
    )
    page = environment.get_template(template).render(
        charts={title: _render_chart(draw) for title, draw in charts.items()},
        usage=list(dict.fromkeys(split.usage)),
        **values,
    )
    with atomic_text(Path(path), split.sources) as file:
        file.write(page)
