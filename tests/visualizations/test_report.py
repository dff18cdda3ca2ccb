import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import ExifTags, Image

from chainer_reid import Split, load
from chainer_reid.visualizations import (
    plot_camera_pairs,
    plot_cameras,
    plot_distances,
    plot_ranking,
    plot_roc,
    write_comparison_report,
    write_report,
)
from tests import reference
from tests.strategies import splits

MARKUP = "<img src=x onerror=\"document.title='owned'\">$\\frac$李"


@given(split=splits())
def test_analyse_histograms_and_rankings_match_reference(xp, split):
    kept, same = reference.pairs(**split.labels)
    assume((kept & same).any())
    labels = dict(split.labels)
    options = {name: labels.pop(name) for name in ("ignore_label", "separate_cameras")}
    result, histograms, worst, *_ = Split(**split.arrays(xp), **labels).analyse(**options)
    matrix = reference.distances(split.query, split.gallery)
    for counts, pairs in (histograms.matches, kept & same), (histograms.non_matches, kept & ~same):
        expected = np.bincount(
            histograms.edges[1:-1].searchsorted(matrix[pairs]), minlength=len(counts)
        )
        np.testing.assert_array_equal(counts, expected)
    assert result.ap[worst[0].query] == np.nanmin(result.ap)
    for query, items, is_match, *_ in worst:
        order = np.lexsort((same[query], matrix[query]))
        assert items == order[kept[query, order]][:10].tolist()
        assert is_match == same[query, items].tolist()


@pytest.fixture
def split(tmp_path):
    (tmp_path / "images/query").mkdir(parents=True)
    Image.new("RGB", (8, 16), "red").save(tmp_path / "images/query/a.png")
    return Split(
        query=[[0], [1], [3], [9]],
        query_ids=[MARKUP, MARKUP, "bo", "bo"],
        query_cams=[MARKUP, "hall", MARKUP, "hall"],
        query_names=["a.png", "missing.png", MARKUP, "../secret.png"],
    )


def test_plots_given_result_show_its_scores(split):
    result, histograms, *_ = split.analyse(fpr=0.5)
    ax = Figure().subplots()
    assert plot_cameras(result, split.query_cams, ax) is ax
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([2 / 3, 1, 0.5, 1])
    assert (
        plot_distances(histograms, Figure().subplots()).lines[0].get_xdata()[0]
        == result.thresholds[0].threshold
    )


def test_report_image_outside_directory_is_not_read(split, tmp_path):
    (tmp_path / "images/query/a.png").rename(tmp_path / "secret.png")
    write_report(tmp_path / "out.html", split, split.analyse(), tmp_path / "images")
    assert "image/png" not in (tmp_path / "out.html").read_text("utf-8")


@pytest.mark.parametrize(
    "split",
    [
        Split(query=[[0], [0]], query_ids=[1, 1]),
        Split(distances=-np.eye(4), query_ids=[1, 1, 2, 2]),
    ],
)
def test_report_degenerate_split_is_written(split, tmp_path):
    write_report(tmp_path / "out.html", split, split.analyse())
    assert f"{split.evaluate().mAP:.4f}" in (tmp_path / "out.html").read_text("utf-8")


def test_report_in_browser_loads_images_and_escapes_labels(split, tmp_path):
    chromium = (
        shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")
    )
    write_report(tmp_path / "out.html", split, split.analyse(), tmp_path / "images")
    # The page allows no script, so an enclosing frame inspects it.
    (tmp_path / "frame.html").write_text(
        """<iframe src="out.html" onload="const page = this.contentDocument;
        const loaded = [...page.images].map(image => image.naturalWidth > 0);
        document.body.textContent = [page.title, loaded, page.body.innerText].join('|')">
        </iframe>"""
    )
    flags = ["--headless", "--disable-gpu", "--dump-dom", "--allow-file-access-from-files"]
    flags += ["--no-first-run", "--disable-quic", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        chromium,
        *flags,
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "frame.html").as_uri(),
    ]
    title, loaded, text = (
        subprocess.run(command, capture_output=True, check=True, timeout=120)
        .stdout.decode()
        .split("|")
    )
    assert title.endswith("Re-identification report")
    assert loaded.split(",") == ["true"] * 9  # five plots and four strips
    assert "0.8333" in text
    assert "id &lt;img src=x" in text


def test_report_16_bit_rotated_image_is_scaled_and_upright(split, tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.uint16([[7000, 60000]])).save(tmp_path / "images/query/a.png", exif=exif)
    images = []
    monkeypatch.setattr(Axes, "imshow", lambda ax, image, **options: images.append(image))
    write_report(tmp_path / "out.html", split, split.analyse(), tmp_path / "images")
    np.testing.assert_allclose(images[0], [[[0.107] * 3], [[0.916] * 3]], atol=5e-4)


def test_report_corrupt_image_warns_with_its_name(split, tmp_path):
    (tmp_path / "images/query/a.png").write_bytes(b"\x89PNG")
    with pytest.warns(UserWarning, match=r"a\.png"):
        assert write_report(tmp_path / "out.html", split, split.analyse(), tmp_path / "images") == 0


def test_plots_roc_and_camera_pairs_show_analysis(split):
    analysis = split.analyse()
    curve, point = plot_roc(analysis.roc, Figure().subplots()).lines
    assert (curve.get_ydata()[-1], point.get_ydata()[0]) == (1, 1 - analysis.roc.eer)
    mesh = plot_camera_pairs(analysis.cameras, Figure().subplots()).collections[0]
    np.testing.assert_array_equal(
        mesh.get_array().filled(np.nan).reshape(2, 2), analysis.cameras.mAP
    )


def test_report_match_beyond_rank_10_is_shown_with_its_image(tmp_path, monkeypatch):
    name = "Zoe\u0308\u00a0L.png"
    Image.new("RGB", (8, 16), "red").save(tmp_path / name)
    names = [*(f"{index}.png" for index in range(14)), name]
    split = Split([[0]], [1], np.arange(15)[:, None], [2] * 14 + [1], gallery_names=names)
    images = []
    monkeypatch.setattr(Axes, "imshow", lambda ax, image, **options: images.append(image))
    assert write_report(tmp_path / "out.html", split, split.analyse(), tmp_path) == len(images) == 1
    assert f"at rank <b>15</b>: row 14, {name}" in (tmp_path / "out.html").read_text("utf-8")


def test_report_lists_used_and_unused_fields(tmp_path):
    np.savez(tmp_path / "x.npz", features=[[0], [1]], labels=[1, 1], **{"<b>": 3})
    split = load(tmp_path / "x.npz")
    write_report(tmp_path / "out.html", split, split.analyse())
    page = (tmp_path / "out.html").read_text("utf-8")
    assert "<td>labels<td>query_ids" in page
    assert "<td>&lt;b&gt;<td>unused" in page


def test_comparison_report_lists_changed_queries_and_escapes_names(split, tmp_path):
    better = replace(split, query=[[0], [1], [8], [9]])
    results = {MARKUP: split.evaluate(), "_new": better.evaluate()}
    write_comparison_report(tmp_path / "out.html", split, results)
    page = (tmp_path / "out.html").read_text("utf-8")
    for text in "+0.1667", "1 improved", "0 worsened", "0.333 → 1.000", "3 → 1":
        assert text in page
    assert "<img src=x" not in page
    with pytest.raises(ValueError, match="at least 2 models"):
        write_comparison_report(tmp_path / "out.html", split, {"old": split.evaluate()})


def test_plot_ranking_too_few_flags_raises():
    with pytest.raises(ValueError, match="is_match has 1 entries but ranked has 2"):
        plot_ranking(None, [None, None], [True], Figure().subplots())
