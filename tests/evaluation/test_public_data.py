"""Published results, and float64 brute-force results, on real files."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy.io import loadmat

from chainer_reid import check_split, evaluate, evaluate_distances


def list_scores(result):
    return [
        *result.cmc[[0, 4, 9]],
        result.mAP,
        result.mAP_trapezoid,
        result.mINP,
        result.map_at_r,
        result.r_precision,
    ]


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cosine"])
def test_evaluate_sketch_reid_gives_known_scores(data, xp, metric):
    file = loadmat(data / "sketch_reid/pytorch_result.mat")
    arguments = {}
    for side in "query", "gallery":
        arguments[side] = xp.asarray(file[f"{side}_f"])
        arguments[f"{side}_ids"] = file[f"{side}_label"].ravel()
        arguments[f"{side}_cams"] = file[f"{side}_cam"].ravel()
    result = evaluate(**arguments, metric=metric, fpr=[0.01, 0.1])
    assert list_scores(result) == approx(
        [0.14, 0.36, 0.48, 0.217137, 0.178, 0.187561, 0.115, 0.13], abs=1e-6
    )
    assert [point.tpr for point in result.thresholds] == approx([0.1, 0.38])


@pytest.fixture(scope="module")
def cuhk03(data):
    directory = data / "distmat_100x5332"
    labels = {
        f"{side}_{kind}s": np.loadtxt(directory / f"{side}_{kind}.txt")
        for side in ("query", "gallery")
        for kind in ("id", "cam")
    }
    return {"distances": np.loadtxt(directory / "query_gallery_distance.txt"), **labels}


def test_evaluate_distances_cuhk03_gives_known_scores(data, cuhk03):
    result = evaluate_distances(**cuhk03, fpr=[1e-4, 1e-3, 1e-2])
    assert list_scores(result) == approx(
        [0.68, 0.85, 0.91, 0.665188, 0.640337, 0.536819, 0.558472, 0.5975], abs=1e-5
    )
    assert result.cmc[:100] == approx(np.loadtxt(data / "distmat_100x5332/CMC.txt").ravel())
    assert [point.tpr for point in result.thresholds] == approx(
        [0.371429, 0.703896, 0.929870], abs=1e-6
    )


def test_evaluate_distances_cuhk03_separate_cameras_gives_known_scores(cuhk03):
    expected = [0.8, 0.94, 0.97, 0.786412, 0.769153, 0.676459, 0.705833, 0.736667]
    assert list_scores(evaluate_distances(**cuhk03, separate_cameras=True, ties="index")) == approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize(
    ("separate_cameras", "expected"),
    [(False, [0.695947, 0.912428, 0.95356]), (True, [0.751972, 0.927926, 0.96476])],
)
def test_evaluate_distances_cuhk03_single_gallery_shot_gives_known_cmc(
    cuhk03, separate_cameras, expected
):
    result = evaluate_distances(
        **cuhk03, single_gallery_shot=True, separate_cameras=separate_cameras, ties="index"
    )
    assert result.cmc[[0, 4, 9]] == approx(expected, abs=1e-6)


def test_check_split_market1501_gives_published_counts(data):
    def read_labels(name, key):
        return loadmat(data / f"market1501_mat_labels/{name}.mat")[key].ravel()

    report = check_split(
        read_labels("queryID", "queryID"),
        read_labels("testID", "testID"),
        query_cams=read_labels("queryCam", "queryCAM"),
        gallery_cams=read_labels("testCam", "testCAM"),
    )
    assert (report.ok, report.n_valid, report.n_gallery, report.n_ignored) == (
        True,
        3368,
        15913,
        3819,
    )
