"""Small inputs on which other re-ID tools fail, with analytically derived scores."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from chainer_reid import KReciprocal, evaluate, search
from tests.strategies import override_tuning


def make_points(*points):
    return np.float32(points)[:, None]


@pytest.fixture(autouse=True, params=["exact tiles", "product tiles"])
def _select_tile_kind(request):
    with override_tuning(
        **{"MAX_UNSCREENED_QUERIES": 0, "MAX_UNSCREENED_COST": 0}
        if request.param == "product tiles"
        else {}
    ):
        yield


@pytest.mark.parametrize("row_count", [1, 2, 3])
def test_evaluate_any_tile_size_gives_same_score(row_count):
    with override_tuning(TILE_ROWS=row_count, MAX_QUERY_BLOCK_ROWS=row_count):
        result = evaluate(
            make_points(0, 4, 9), [1, 2, 3], make_points(1, 2.5, 6, 8, 13), [1, 2, 1, 3, 2]
        )
    assert (result.mAP, result.cmc[0]) == (approx(38 / 45), 1)


def test_rerank_set_smaller_than_k1_gives_known_score():
    query, gallery, rerank = (
        make_points(0, 4, 9),
        make_points(1, 2.5, 6, 8, 13),
        KReciprocal(k1=20, lambda_=1),
    )
    assert evaluate(query, [1, 2, 3], gallery, [1, 2, 1, 3, 2], rerank=rerank).mAP == approx(
        38 / 45
    )
    np.testing.assert_array_equal(
        search(query, gallery, 5, rerank=rerank)[1], search(query, gallery, 5)[1]
    )


def test_evaluate_string_labels_with_one_camera_raise_with_remedy():
    split = make_points(0, 10), ["ann", "bo"], make_points(1, 3, 8, 14), ["ann", "bo", "ann", "bo"]
    with pytest.raises(
        ValueError, match=r"are in the gallery.*same-camera rule.*leave out the cameras"
    ):
        evaluate(*split, query_cams=[0, 0], gallery_cams=[0] * 4)
    with pytest.raises(ValueError, match="no identity in query_ids is in the gallery"):
        evaluate(*split[:3], ["cy"] * 4)
    for cameras in {}, {"query_cams": ["door"] * 2, "gallery_cams": ["hall"] * 4}:
        result = evaluate(*split, **cameras)
        assert (result.mAP, result.cmc[0]) == (approx(17 / 24), 0.5)


@pytest.mark.parametrize("large_id", [2**53, 2**63 - 1, 2**63, 2**200])
def test_evaluate_large_ids_stay_distinct(large_id):
    result = evaluate(
        make_points(0), [large_id + 1], make_points(1, 2, 0), [large_id, large_id + 1, -1]
    )
    assert (result.mAP, result.cmc[0], result.n_ignored) == (0.5, 0, 1)


def test_evaluate_signed_and_unsigned_ids_compare_exactly():
    assert (
        evaluate(
            make_points(0), np.uint64([2**53 + 1]), make_points(1, 2), np.int64([2**53, 2**53 + 1])
        ).mAP
        == 0.5
    )


def test_evaluate_gallery_shorter_than_largest_rank_extends_cmc():
    gallery = make_points(1, 2, 9, 12), [1, 1, 1, 2]
    for query_count in 2, 3:
        result = evaluate(
            make_points(0, 10, 5)[:query_count],
            [1, 2, 7][:query_count],
            *gallery,
            query_cams=[0] * query_count,
            gallery_cams=[0, 0, 1, 1],
        )
        assert result.cmc[:20].tolist() == [0.5] + [1] * 19
        assert (result.mAP, result.n_valid, result.n_skipped) == (0.75, 2, query_count - 2)


def test_evaluate_nan_embedding_raises():
    with pytest.raises(ValueError, match="gallery has NaN in row 0"):
        evaluate(make_points(0), [1], make_points(*[np.nan] * 4), [1, 1, 2, 2])


@pytest.mark.parametrize(("ids", "by_index"), [([1, 1, 2, 2], 1), ([2, 2, 1, 1], 5 / 12)])
def test_evaluate_collapsed_embeddings_get_worst_tie_score(ids, by_index):
    assert evaluate(make_points(0), [1], make_points(0, 0, 0, 0), ids).mAP == approx(5 / 12)
    assert evaluate(make_points(0), [1], make_points(0, 0, 0, 0), ids, ties="index").mAP == approx(
        by_index
    )


def test_evaluate_leave_one_out_ignores_query_by_index():
    split = make_points(0, 0, 3, 4, 20), [1, 2, 1, 2, 3]
    result = evaluate(*split)
    assert (result.mAP, result.cmc[0], result.n_valid) == (approx(3 / 8), 0, 4)
    assert evaluate(*split, ties="index").mAP == approx(5 / 12)


def test_evaluate_step_and_trapezoid_map_equal_known_values():
    result = evaluate(make_points(0), [1], make_points(1, 2, 3, 4, 5), [2, 1, 3, 4, 1])
    assert (result.mAP, result.mAP_trapezoid) == approx((0.45, 0.2875))


@pytest.mark.parametrize(
    ("query", "gallery", "distances"),
    [
        (np.float32([[4096, 4096]]), np.float32([[4096, 4097], [4096.5, 4096]]), [0.25, 1]),
        (np.float16([[0, 0]]), np.float16([[400, 0], [0, 300]]), [90000, 160000]),
    ],
)
def test_evaluate_rounding_or_overflow_in_input_dtype_keeps_order(query, gallery, distances):
    assert evaluate(query, [1], gallery, [2, 1]).mAP == 1
    assert search(query, gallery, 2)[0].tolist() == [distances]


def test_thresholds_fpr_never_exceeds_limit():
    result = evaluate(
        make_points(0),
        [1],
        make_points(1, 2, 3, 4, -4, 5, 6, 7),
        [1, 1, 2, 1, 3, 4, 5, 6],
        fpr=[0, 0.35, 0.4],
    )
    actual = [(point.threshold, point.tpr, point.fpr) for point in result.thresholds]
    assert actual == [(4, 2 / 3, 0), (4, 2 / 3, 0), (16, 1, 0.4)]
    assert result.thresholds[0].unit == "squared Euclidean distance"
