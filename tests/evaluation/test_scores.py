import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, strategies as st
from scipy import stats
from sklearn import metrics

from chainer_reid import KReciprocal, Split, evaluate, evaluate_distances, search
from chainer_reid._evaluation import roc
from chainer_reid._evaluation.analysis import search_split
from chainer_reid._evaluation.inputs import build_embedding_inputs
from chainer_reid._evaluation.options import EvaluationOptions
from chainer_reid._evaluation.scores import SCORES, Score
from chainer_reid.protocols.builders import Labels
from tests.protocols import dense
from tests.strategies import make_clustered_split, override_tuning, tuning_settings


def list_tied_orders(distances, is_match):
    """Return the match ranks of every distinct order. All have the same probability."""
    groups = [
        itertools.combinations(
            range((distances < value).sum() + 1, (distances <= value).sum() + 1),
            is_match[distances == value].sum(),
        )
        for value in np.unique(distances)
    ]
    return [sum(ranks, ()) for ranks in itertools.product(*groups)]


@given(seed=dense.seeds, k=st.integers(1, 12), offset=st.sampled_from([0, 0, 90]))
def test_expected_ties_every_score_equals_mean_over_all_orders(xp, seed, k, offset):
    random = np.random.default_rng(seed)
    ids, k = np.r_[0, 1, random.integers(2, size=9), [2] * offset], k + offset
    distances = np.c_[random.integers(3, size=(3, 11)), -np.ones((3, offset))]
    query_ids, names = [0, 1, 0], list(dense.compute_scores([1], k))
    result = evaluate_distances(
        xp.asarray(distances), query_ids, ids, ties="expected", scores=names, return_ranks=True
    )
    orders = [list_tied_orders(row, ids == id_) for row, id_ in zip(distances, query_ids)]
    expected = [
        np.mean([[*dense.compute_scores(r, k).values()] for r in x], axis=0) for x in orders
    ]
    np.testing.assert_allclose([*result.scores.values()], np.mean(expected, axis=0), atol=1e-13)
    assert result.cmc[k - 1] == pytest.approx(result.scores[f"hit_rate@{k}"], abs=1e-13)
    for index, ranks in enumerate(map(np.array, orders)):
        np.testing.assert_allclose(result.match_ranks[index], ranks.mean(axis=0))
        assert result.first_rank[index] == pytest.approx(ranks[:, 0].mean())
        assert result.top1[index] == pytest.approx(np.mean(ranks[:, 0] == 1))


def test_score_table_every_entry_has_dense_reference():
    assert {name.replace("@k", "@3") for name in SCORES} == set(dense.compute_scores([1], 3))


def test_score_without_expectation_rejects_expected_ties(monkeypatch):
    monkeypatch.setitem(SCORES, "last", Score(lambda batch, _: 1 / batch.match_ranks.last_ranks))
    arguments = [[1, 2, 3, 4]], [1], [1, 2, 2, 1]
    assert evaluate_distances(*arguments, scores="last").scores == {"last": 0.25}
    with pytest.raises(ValueError, match="'last' cannot be combined with ties='expected'"):
        evaluate_distances(*arguments, scores="last", ties="expected")


def test_expected_ties_collapsed_model_equals_closed_form():
    size, count, k = 20_000, 3000, 5000
    names = [f"map_hits@{k}", "hit_rate@20"]
    result = evaluate(
        [[0]], [1], np.zeros((size, 1)), np.arange(size) < count, ties="expected", scores=names
    )

    def compute_random_ap(match_count, length):
        harmonic = (1 / np.arange(1, length + 1)).sum()
        return (match_count - 1) / (length - 1) * (1 - harmonic / length) + harmonic / length

    assert result.mAP == pytest.approx(compute_random_ap(count, size), abs=1e-12)
    expected = compute_random_ap(k * count / size, k), stats.hypergeom.sf(0, size, count, 20)
    np.testing.assert_allclose([*result.scores.values()], expected, atol=1e-10)


@given(seed=dense.seeds, k=st.integers(1, 45), settings=tuning_settings)
def test_scores_random_split_equal_definitions(xp, seed, k, settings):
    random = np.random.default_rng(seed)
    split, names = dense.make_tied_split(random), list(dense.compute_scores([1], k))
    split["gallery"] = split["gallery"] + random.normal(size=(40, 3))
    ranks = dense.list_match_ranks(dense.compute_distances(split), *dense.classify_pairs(split))
    expected = np.mean([[*dense.compute_scores(x, k).values()] for x in ranks if x], axis=0)
    for ties in "worst", "expected":
        with override_tuning(**settings):
            result = evaluate(**dense.move_to_device(split, xp), scores=names, ties=ties)
        np.testing.assert_allclose([*result.scores.values()], expected, atol=1e-13)


def test_expected_ties_ndcg_equals_scikit_learn():
    random = np.random.default_rng(0)
    distances, ids = random.integers(6, size=(8, 300)), random.integers(8, size=300)
    result = evaluate_distances(distances, range(8), ids, ties="expected", scores="ndcg@70")
    expected = metrics.ndcg_score(np.arange(8)[:, None] == ids, -distances, k=70)
    assert result.scores["ndcg@70"] == pytest.approx(expected, abs=1e-12)


@given(seed=dense.seeds, rate=st.sampled_from([0, 0.1, 0.25, 0.5, 1]), settings=tuning_settings)
def test_open_set_random_split_uses_largest_allowed_threshold(xp, seed, rate, settings):
    split = dense.make_tied_split(np.random.default_rng(seed), 30, 15, id_count=8)
    distances = np.sqrt(dense.compute_distances(split))
    is_positive, is_kept = dense.classify_pairs(split)
    ranks = dense.list_match_ranks(distances, is_positive, is_kept)
    has_match = np.array([bool(x) for x in ranks])
    nearest = np.where(is_kept, distances, np.inf).min(axis=1)
    impostors = nearest[~has_match & (split["query_ids"] != -1)]
    assume(len(impostors) and has_match.any())
    with override_tuning(**settings):
        (point,) = evaluate(
            **dense.move_to_device(split, xp), metric="euclidean", fpir=rate
        ).open_set
    assert point.fpir == np.mean(impostors <= point.threshold) <= rate
    assert rate == 1 or np.mean(impostors <= np.nextafter(point.threshold, np.inf)) > rate
    detected = [x[0] == 1 and d <= point.threshold for x, d in zip(ranks, nearest) if x]
    assert point.dir == pytest.approx(np.mean(detected))


def test_open_set_reranked_source_equals_its_matrix(xp):
    split, rerank = dense.load_recorded_split("aqe", xp, ["ids"]), KReciprocal()
    split["query_ids"] = np.where(np.arange(60) % 3, split["query_ids"], 999)
    distances, indices = search(
        *(dense.load_recorded()[f"aqe_{x}"] for x in ("query", "gallery")), 300, rerank=rerank
    )
    matrix = np.take_along_axis(distances, indices.argsort(axis=1), axis=1)
    (expected,) = evaluate_distances(
        matrix, split["query_ids"], split["gallery_ids"], fpir=0.3
    ).open_set
    (point,) = evaluate(**split, rerank=rerank, fpir=0.3).open_set
    assert (point.dir, point.threshold) == (expected.dir, expected.threshold)


@given(seed=dense.seeds, noise=st.sampled_from([0, 1]), limit=st.sampled_from([2, 256]))
def test_roc_random_split_equals_scikit_learn(xp, seed, noise, limit):
    random = np.random.default_rng(seed)
    split = dense.make_tied_split(random)
    split["query"] = split["query"] + noise * random.integers(64, size=(12, 3)) / 64
    is_positive, is_kept = dense.classify_pairs(split)
    distances, is_match = np.sqrt(dense.compute_distances(split))[is_kept], is_positive[is_kept]
    limits = {"_CURVE_DISTANCE_COUNT": limit, "_CROSSING_DISTANCE_COUNT": limit}
    with mock.patch.multiple(roc, **limits), override_tuning(BATCH_COUNTERS=30):
        curve = evaluate(**dense.move_to_device(split, xp), metric="euclidean", roc=True).roc
    is_accepted = distances <= curve.thresholds[:, None]
    np.testing.assert_allclose(curve.tpr, is_accepted[:, is_match].mean(axis=1))
    np.testing.assert_allclose(curve.fpr, is_accepted[:, ~is_match].mean(axis=1))
    fpr, tpr, _ = metrics.roc_curve(is_match, -distances)
    assert curve.eer == pytest.approx(np.interp(1, fpr + tpr, fpr), abs=1e-12)
    if limit == 256:
        assert metrics.auc(curve.fpr, curve.tpr) == pytest.approx(metrics.auc(fpr, tpr))


@pytest.mark.parametrize("noise", [0.3, 1, 30])
@pytest.mark.parametrize("batch_counters", [500, 1 << 20])
def test_roc_subsampled_curve_has_exact_eer_and_small_steps(noise, batch_counters):
    query, query_ids, gallery, gallery_ids = make_clustered_split(200, 900, 4, 20, noise)
    with override_tuning(BATCH_COUNTERS=batch_counters):
        curve = evaluate(query, query_ids, gallery, gallery_ids, roc=True).roc
    distances = dense.compute_distances({"query": query, "gallery": gallery})
    is_match = query_ids[:, None] == gallery_ids
    fpr, tpr, _ = metrics.roc_curve(is_match.ravel(), -distances.ravel())
    assert curve.eer == pytest.approx(np.interp(1, fpr + tpr, fpr), abs=1e-12)
    assert len(curve.tpr) < is_match.sum() / 3
    assert np.diff(curve.tpr).max() < 0.005
    assert (curve.fpr[-1], curve.tpr[-1]) == (1, 1)


@given(seed=dense.seeds)
def test_analyse_random_split_has_camera_scores_and_nearest_matches(xp, seed):
    split = dense.make_tied_split(np.random.default_rng(seed), 20, 90, id_count=20)
    distances, (is_positive, is_kept) = dense.compute_distances(split), dense.classify_pairs(split)
    analysis = Split(**dense.move_to_device(split, xp)).analyse()
    orders, cameras = dense.sort_gallery(distances, is_positive, is_kept), analysis.cameras
    for ranking in analysis.worst:
        assert ranking.nearest_match_rank == analysis.result.first_rank[ranking.query]
        assert ranking.nearest_match == orders[ranking.query][ranking.nearest_match_rank - 1]
    for i, j in np.ndindex(cameras.mAP.shape):
        is_row = split["query_cams"][:, None] == cameras.query_cams[i]
        is_cell = is_kept & is_row & (split["gallery_cams"] == cameras.gallery_cams[j])
        ranks = list(filter(None, dense.list_match_ranks(distances, is_positive, is_cell)))
        scores = [(dense.compute_scores(x, 1)["mAP"], x[0] == 1) for x in ranks] or [[np.nan] * 2]
        np.testing.assert_allclose([cameras.mAP[i, j], cameras.rank1[i, j]], np.mean(scores, 0))
        assert cameras.query_counts[i, j] == len(ranks)
    assert 0 <= analysis.roc.eer <= 1


@given(seed=dense.seeds, id_count=st.sampled_from([3, 1000]), k=st.sampled_from([3, 99]))
def test_search_split_random_split_skips_ignored_pairs(xp, seed, id_count, k):
    split = dense.make_tied_split(np.random.default_rng(seed), id_count=id_count)
    distances, (_, is_kept) = dense.compute_distances(split), dense.classify_pairs(split)
    labels = Labels(**{name: x for name, x in split.items() if "_" in name})
    arrays = xp.asarray(split["query"]), xp.asarray(split["gallery"])
    inputs = build_embedding_inputs(*arrays, labels, EvaluationOptions(), needs_match=False)
    found_distances, found_rows = search_split(inputs, k)
    for row, order in enumerate(dense.sort_gallery(distances, 0 * is_kept, is_kept)):
        assert found_rows[row][found_rows[row] >= 0].tolist() == order[:k].tolist()
        assert (
            found_distances[row][found_rows[row] >= 0].tolist()
            == distances[row, order[:k]].tolist()
        )
