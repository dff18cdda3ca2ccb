"""Every reduction equals the float64 brute force, whatever the input, settings and device."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given, strategies as st

from chainer_reid import KReciprocal, evaluate, evaluate_distances, search
from chainer_reid._core.arrays import to_host
from tests import reference
from tests.strategies import (
    LAYOUTS,
    embeddings,
    make_clustered_split,
    override_tuning,
    splits,
    tuning_settings,
)

nonnegative_metrics = st.sampled_from(["sqeuclidean", "euclidean", "cosine"])
metrics = st.sampled_from(["sqeuclidean", "euclidean", "cosine", "inner_product"])
ties = st.sampled_from(["worst", "index"])


def assume_any_match(split):
    is_included, is_same_id = reference.pairs(**split.labels)
    assume((is_included & is_same_id).any())
    return is_included, is_same_id


@given(split=splits(), settings=tuning_settings, metric=metrics, ties=ties)
def test_evaluate_any_split_equals_reference(xp, split, settings, metric, ties):
    is_included, is_same_id = assume_any_match(split)
    arrays = split.arrays(xp)
    with override_tuning(**settings):
        result = evaluate(**arrays, **split.labels, metric=metric, ties=ties)
    matrix = reference.distances(split.query, split.gallery, metric)
    reference.assert_scores(result, reference.match_ranks(matrix, is_included, is_same_id, ties))
    for side, array in arrays.items():
        np.testing.assert_array_equal(to_host(array), getattr(split, side))


@given(
    split=splits(),
    settings=tuning_settings,
    ties=ties,
    sign=st.sampled_from([1, -1]),
    dtype=st.sampled_from("efdi"),
)
def test_evaluate_distances_any_matrix_equals_reference(xp, split, settings, ties, sign, dtype):
    is_included, is_same_id = assume_any_match(split)
    matrix = sign * reference.distances(split.query, split.gallery)
    matrix = (matrix if dtype == "d" else matrix.clip(-6e4, 6e4)).astype(dtype)
    with override_tuning(**settings):
        result = evaluate_distances(
            LAYOUTS[split.layout](xp.asarray(matrix)), **split.labels, ties=ties
        )
    reference.assert_scores(result, reference.match_ranks(matrix, is_included, is_same_id, ties))


@given(
    split=splits(), settings=tuning_settings, metric=metrics, k=st.sampled_from([1, 2, 7, 40, 1000])
)
def test_search_any_split_equals_reference(xp, split, settings, metric, k):
    query, gallery = (LAYOUTS[split.layout](xp.asarray(x)) for x in (split.query, split.gallery))
    with override_tuning(**settings):
        distances, indices = search(query, gallery, k, metric=metric)
    assert isinstance(distances, xp.ndarray)
    matrix = reference.distances(split.query, split.gallery, metric)
    order = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    expected = np.take_along_axis(matrix, order, axis=1)
    np.testing.assert_array_equal(to_host(indices), order)
    np.testing.assert_array_equal(
        to_host(distances), np.sqrt(expected) if metric == "euclidean" else expected
    )


@given(
    split=splits(),
    settings=tuning_settings,
    metric=metrics,
    rates=st.lists(st.sampled_from([0, 0.01, 0.1, 0.25, 0.7, 1]), min_size=1, max_size=3),
)
def test_thresholds_any_split_equal_reference(xp, split, settings, metric, rates):
    is_included, is_same_id = assume_any_match(split)
    assume((is_included & ~is_same_id).any())
    with override_tuning(**settings):
        result = evaluate(**split.arrays(xp), **split.labels, metric=metric, fpr=rates)
    matrix = reference.distances(split.query, split.gallery, metric)
    assert [point.max_fpr for point in result.thresholds] == rates
    for point in result.thresholds:
        tpr, fpr, value = reference.threshold(matrix, is_included, is_same_id, point.max_fpr)
        value = np.sqrt(value) if metric == "euclidean" and tpr else value
        assert (point.tpr, point.fpr, point.threshold) == (tpr, fpr, value)


@given(split=splits(largest=30), settings=tuning_settings, ties=ties)
def test_single_gallery_shot_any_split_equals_reference(xp, split, settings, ties):
    is_included, is_same_id = assume_any_match(split)
    with override_tuning(**settings):
        result = evaluate(**split.arrays(xp), **split.labels, ties=ties, single_gallery_shot=True)
    matrix = reference.distances(split.query, split.gallery)
    ids = split.labels.get("gallery_ids", split.labels["query_ids"])
    expected = reference.single_shot_cmc(matrix, is_included, is_same_id, ids, ties, 20)
    np.testing.assert_allclose(result.cmc[:20], expected, atol=1e-13)
    assert np.nanmean(result.top1) == pytest.approx(expected[0])
    np.testing.assert_allclose(
        result.ap,
        reference.scores(reference.match_ranks(matrix, is_included, is_same_id, ties))["mAP"],
    )


reranks = st.builds(
    KReciprocal,
    st.sampled_from([1, 3, 5, 20]),
    st.sampled_from([1, 2, 6]),
    st.sampled_from([0, 0.3, 1]),
)


@given(
    split=splits(largest=40),
    settings=tuning_settings,
    metric=nonnegative_metrics,
    rerank=reranks,
    k=st.sampled_from([3, 1000]),
)
def test_search_reranked_equals_reference(xp, split, settings, metric, rerank, k):
    with override_tuning(**settings):
        actual = search(
            xp.asarray(split.query), xp.asarray(split.gallery), k, metric=metric, rerank=rerank
        )
    distances, indices = map(to_host, actual)
    all_rows, query_count = np.concatenate([split.query, split.gallery]), len(split.query)
    expected = reference.rerank(all_rows, metric, rerank.k1, rerank.k2, rerank.lambda_)[
        :query_count, query_count:
    ]
    np.testing.assert_allclose(distances, np.take_along_axis(expected, indices, axis=1), atol=1e-12)
    np.testing.assert_allclose(distances, np.sort(expected, axis=1)[:, :k], atol=1e-12)


@given(
    split=splits(largest=40),
    settings=tuning_settings,
    metric=nonnegative_metrics,
    rerank=reranks,
    ties=ties,
)
def test_evaluate_reranked_equals_search_of_included_items(
    xp, split, settings, metric, rerank, ties
):
    assume("gallery_ids" in split.labels)
    is_included, is_same_id = assume_any_match(split)
    rows, columns = (
        split.labels[f"{side}_ids"] != split.labels["ignore_label"] for side in ("query", "gallery")
    )
    distances, indices = search(
        split.query[rows], split.gallery[columns], 1000, metric=metric, rerank=rerank
    )
    matrix = np.zeros(is_included.shape)
    matrix[np.ix_(rows, columns)] = np.take_along_axis(distances, indices.argsort(axis=1), axis=1)
    with override_tuning(**settings):
        result = evaluate(
            **split.arrays(xp), **split.labels, metric=metric, rerank=rerank, ties=ties
        )
    reference.assert_scores(result, reference.match_ranks(matrix, is_included, is_same_id, ties))


def test_evaluate_reranked_leave_one_out_equals_reference(xp):
    x, ids, _, _ = make_clustered_split(90, 0, width=8, id_count=12)
    matrix = reference.rerank(x, "sqeuclidean", 20, 6, 0.3)
    result = evaluate(xp.asarray(x), ids, rerank=KReciprocal())
    reference.assert_scores(result, reference.match_ranks(matrix, *reference.pairs(ids)))


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine"])
@pytest.mark.parametrize(
    ("query_count", "gallery_count", "id_count"),
    [(600, 1500, 200), (300, 2500, 3), (2, 40_000, 900)],
)
def test_evaluate_large_split_with_default_tuning_equals_reference(
    xp, metric, query_count, gallery_count, id_count
):
    query, query_ids, gallery, gallery_ids = make_clustered_split(
        query_count, gallery_count, 24, id_count, noise=2
    )
    result = evaluate(xp.asarray(query), query_ids, xp.asarray(gallery), gallery_ids, metric=metric)
    matrix = reference.distances(query, gallery, metric)
    reference.assert_scores(
        result, reference.match_ranks(matrix, *reference.pairs(query_ids, gallery_ids))
    )


@given(values=embeddings(2))
def test_search_distances_are_close_to_rational_arithmetic(values):
    a, b = ([Fraction(float(x)) for x in row] for row in values)
    squared = float(sum((x - y) ** 2 for x, y in zip(a, b)))
    assert search(values[:1], values[1:], 1)[0].item() == pytest.approx(
        squared, rel=1e-13, abs=1e-300
    )
    aa, ab, bb = (sum(x * y for x, y in zip(u, v)) for u, v in ((a, a), (a, b), (b, b)))
    expected = 1.0
    if aa and bb:
        cosine = float(ab * ab / (aa * bb)) ** 0.5
        expected = float(1 - ab * ab / (aa * bb)) / (1 + cosine) if ab > 0 else 1 + cosine
    actual = search(values[:1], values[1:], 1, metric="cosine")[0].item()
    assert abs(actual - expected) <= 1e-10 * expected + 1e-15 * expected**0.5 + 1e-30


def test_search_integer_rows_at_equal_angles_tie_under_cosine():
    distances, indices = search(
        [[1, 2, 2]], [[21, 0, 0], [3, 6, 6], [1, 0, 0], [7, 14, 14]], 4, metric="cosine"
    )
    assert indices.tolist() == [[1, 3, 0, 2]]
    assert distances[0, 0] == distances[0, 1] == 0
    assert distances[0, 2] == distances[0, 3]


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int32", "int64", ">f4", ">f8", "longdouble"]
)
def test_evaluate_other_dtypes_equal_reference(dtype):
    query, query_ids, gallery, gallery_ids = make_clustered_split(30, 900)
    query, gallery = (np.floor(x.clip(0, 9)).astype(dtype) for x in (query, gallery))
    matrix = reference.distances(query, gallery)
    expected = reference.match_ranks(matrix, *reference.pairs(query_ids, gallery_ids))
    reference.assert_scores(evaluate(query, query_ids, gallery, gallery_ids), expected)
    reference.assert_scores(
        evaluate(query.astype(np.float64), query_ids, gallery, gallery_ids), expected
    )
    reference.assert_scores(
        evaluate_distances(matrix.astype(">i4"), query_ids, gallery_ids), expected
    )


def test_search_reranked_distance_overflowing_tile_scale_equals_reference(xp):
    gallery = np.array([[1e-120], [2e-120], [1e140], [4e-120], [5e-120]])
    with override_tuning(MAX_UNSCREENED_QUERIES=0, MAX_UNSCREENED_COST=0):
        actual = search(xp.asarray(gallery[2:3]), xp.asarray(gallery), 5, rerank=KReciprocal(2, 1))
    all_rows = np.concatenate([gallery[2:3], gallery])
    expected = reference.rerank(all_rows, "sqeuclidean", 2, 1, 0.3)
    np.testing.assert_allclose(to_host(actual[0]), np.sort(expected[:1, 1:]), atol=1e-12)


@pytest.mark.parametrize("ties", ["worst", "index"])
@pytest.mark.parametrize("separate_cameras", [False, True])
def test_evaluate_dominant_identity_equals_brute_force(xp, ties, separate_cameras):
    random = np.random.default_rng(0)
    x, cams = random.integers(4, size=(330, 3)), random.integers(3, size=330)
    ids = np.where(random.random(330) < 0.9, 7, random.integers(4, size=330))
    labels = {"query_ids": ids[:30], "gallery_ids": ids[30:], "separate_cameras": separate_cameras}
    labels |= {"query_cams": cams[:30], "gallery_cams": cams[30:]}
    with override_tuning(MIN_EXCHANGED_MATCHES=0, BATCH_COUNTERS=3000):
        result = evaluate(xp.asarray(x[:30]), gallery=xp.asarray(x[30:]), **labels, ties=ties)
    matrix = reference.distances(x[:30], x[30:])
    reference.assert_scores(result, reference.match_ranks(matrix, *reference.pairs(**labels), ties))
