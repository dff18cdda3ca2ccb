import numpy as np
import pytest
from hypothesis import assume, given, strategies as st

from chainer_reid import KReciprocal, evaluate, evaluate_distances
from chainer_reid.protocols import SYSU, ClothesChanging, IgnoreEqual, RandomGallery, RelevanceLists
from tests.protocols import dense
from tests.strategies import override_tuning, tuning_settings


@pytest.mark.parametrize(("mode", "key"), [("changed", "CC"), ("same", "SC")])
def test_clothes_changing_recorded_split_matches_published_code(xp, mode, key):
    values = dense.load_recorded()
    protocol = ClothesChanging(values["cc_query_clothes"], values["cc_gallery_clothes"], mode)
    result = evaluate(
        **dense.load_recorded_split("cc", xp), metric="inner_product", protocol=protocol
    )
    assert result.mAP == pytest.approx(values[f"cc_{key}_mAP"], abs=1e-5)
    np.testing.assert_allclose(result.cmc[:300], values[f"cc_{key}_cmc"], atol=1e-5)


@pytest.mark.parametrize(
    ("key", "kinds", "protocol"), [("sysu", ("ids", "cams"), SYSU()), ("regdb", ("ids",), None)]
)
def test_cross_modality_recorded_split_matches_published_code(xp, key, kinds, protocol):
    values, split = dense.load_recorded(), dense.load_recorded_split("sysu", xp, kinds)
    result = evaluate(**split, metric="inner_product", protocol=protocol)
    expected = [values[f"{key}_mAP"], values[f"{key}_mINP"], *values[f"{key}_cmc"]]
    np.testing.assert_allclose([result.mAP, result.mINP, *result.cmc[:20]], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("key", "grades"), [("E", ([1], [2, 3])), ("M", ([1, 2], [3])), ("H", ([2], [1, 3]))]
)
def test_relevance_lists_recorded_split_matches_published_code(xp, key, grades):
    values, scores = dense.load_recorded(), ["mp@1", "mp@5", "mp@10"]
    lists = [[np.flatnonzero(np.isin(row, x)) for row in values["rox_grade"]] for x in grades]
    result = evaluate(
        **dense.load_recorded_split("rox", xp, ()),
        query_ids=None,
        metric="inner_product",
        protocol=RelevanceLists(*lists),
        scores=scores,
    )
    expected = [values[f"rox_{key}_mAP"], *values[f"rox_{key}_mP"]]
    np.testing.assert_allclose([result.mAP_trapezoid, *result.scores.values()], expected, atol=1e-5)


@given(
    seed=dense.seeds,
    names=st.sets(st.sampled_from(["changed", "same", "sysu", "video"]), min_size=1, max_size=2),
    has_gallery=st.booleans(),
    settings=tuning_settings,
)
def test_protocols_any_combination_matches_dense_ranks(xp, seed, names, has_gallery, settings):
    random = np.random.default_rng(seed)
    split = dense.make_tied_split(random, 25)
    split = {name: x for name, x in split.items() if has_gallery or "query" in name}
    (is_positive, is_kept), protocols = dense.classify_pairs(split), []
    for name in sorted(names):
        keys = {k: random.choice(list("abc"), len(x)) for k, x in split.items() if "ids" in k}
        is_equal = dense.compare_labels(keys, "ids")
        if name == "sysu":
            cams = split.get("gallery_cams", split["query_cams"])
            is_kept &= ~((split["query_cams"][:, None] == 3) & (cams == 2))
            protocols.append(SYSU())
        elif name == "video":
            is_kept &= ~is_equal
            protocols.append(IgnoreEqual(*keys.values()))
        else:
            is_kept &= ~(is_positive & (is_equal == (name == "changed")))
            protocols.append(ClothesChanging(*keys.values(), mode=name))
    assume((is_positive & is_kept).any())
    distances = dense.compute_distances(split)
    labels = {name: x for name, x in split.items() if "_" in name}
    options = {"protocol": protocols, "return_ranks": True}
    with override_tuning(**settings):
        result = evaluate(**dense.move_to_device(split, xp), **options, fpr=0.3)
        from_matrix = evaluate_distances(xp.asarray(distances), **labels, **options, fpr=0.3)
    expected = dense.list_match_ranks(distances, is_positive, is_kept)
    for each in result, from_matrix:
        assert [ranks.tolist() for ranks in each.match_ranks] == expected
        (point,) = each.thresholds
        assert point.fpr == np.mean(distances[is_kept & ~is_positive] <= point.threshold)
    if "sysu" in names:
        ids = split.get("gallery_ids", split["query_ids"])
        orders = dense.sort_gallery(distances, is_positive, is_kept)
        counts = [len(set(ids[order[: r[0]]])) for order, r in zip(orders, expected) if r]
        np.testing.assert_allclose(
            result.cmc[:6], [np.mean(np.array(counts) <= k) for k in range(1, 7)]
        )


@given(seed=dense.seeds, has_gallery=st.booleans(), settings=tuning_settings)
def test_relevance_lists_random_lists_match_dense_ranks(xp, seed, has_gallery, settings):
    random = np.random.default_rng(seed)
    split = dense.make_tied_split(random)
    split = {side: split[side] for side in ["query", "gallery"][: 1 + has_gallery]}
    distances = dense.compute_distances(split)
    is_positive, is_ignored = random.random((2, *distances.shape)) < 0.25
    lists = [
        [np.flatnonzero(row).tolist()[::-1] * 2 for row in x] for x in (is_positive, is_ignored)
    ]
    is_kept = ~is_ignored if has_gallery else ~is_ignored & ~np.eye(len(distances), dtype=bool)
    options = {"protocol": RelevanceLists(*lists), "return_ranks": True, "ignore_label": 0}
    with override_tuning(**settings):
        result = evaluate(**dense.move_to_device(split, xp), query_ids=None, **options, fpr=0.3)
    expected = dense.list_match_ranks(distances, is_positive, is_kept)
    assert [ranks.tolist() for ranks in result.match_ranks] == expected
    (point,) = result.thresholds
    assert point.fpr == np.mean(distances[is_kept & ~is_positive] <= point.threshold)
    if has_gallery:
        assert evaluate_distances(xp.asarray(distances), None, **options).mAP == result.mAP


def test_clothes_changing_gallery_equals_queries_ignores_own_row():
    random = np.random.default_rng(0)
    x, ids, clothes = random.normal(size=(40, 4)), *random.integers(3, size=(2, 40))
    expected = evaluate(x, ids, protocol=ClothesChanging(clothes, mode="same"))
    result = evaluate(x, ids, x.copy(), ids, protocol=ClothesChanging(clothes, clothes, "same"))
    assert result.mAP == expected.mAP


def test_same_clothes_open_set_ignored_duplicates_do_not_hide_nearest_item(xp):
    gallery = np.random.default_rng(0).normal(size=(30, 8))
    gallery[1:4], gallery_ids = gallery[0], np.r_[0, 0, 0, 3:30]
    query, query_ids = gallery[[0, 5, 6, 7]] + 0.01, [0, 5, 6, 7]
    protocol = ClothesChanging([1] * 4, gallery_ids != 0, mode="same")
    with override_tuning(MAX_UNSCREENED_COST=0, MAX_UNSCREENED_QUERIES=0):
        split = xp.asarray(query), query_ids, xp.asarray(gallery), gallery_ids
        (point,) = evaluate(*split, protocol=protocol, fpir=0).open_set
    assert point.threshold == pytest.approx(np.square(query[0] - gallery[3]).sum())


def test_sysu_one_large_set_with_unmatched_queries_matches_dense_cmc():
    split = dense.make_tied_split(np.random.default_rng(0), 90, 1, id_count=40)
    split = {name: x for name, x in split.items() if "query" in name}
    is_positive, is_kept = dense.classify_pairs(split)
    is_kept &= ~((split["query_cams"][:, None] == 3) & (split["query_cams"] == 2))
    orders = dense.sort_gallery(dense.compute_distances(split), is_positive, is_kept)
    identity_ranks = [
        len(set(split["query_ids"][order[: row[order].argmax() + 1]]))
        for row, order in zip(is_positive, orders)
        if row[order].any()
    ]
    # These settings select the symmetric tiles, which also cover the queries without a match.
    with override_tuning(TILE_COLUMNS=16, MAX_UNSCREENED_COST=0, MIN_TASK_COST=1, threads=3):
        result = evaluate(**split, protocol=SYSU())
    assert 0 < result.n_skipped < 0.4 * 90
    expected = [np.mean(np.array(identity_ranks) <= k) for k in range(1, 41)]
    np.testing.assert_allclose(result.cmc[:40], expected)


def test_random_gallery_one_set_approaches_mean_over_all_draws(xp):
    x, ids = np.random.default_rng(0).normal(size=(7, 2)), np.array([0, 0, 0, 1, 1, 1, -1])
    results = []
    for drawn in ([i, j] for i in range(3) for j in range(3, 6)):
        others = np.setdiff1d(range(6), drawn)
        results.append(evaluate(x[others], ids[others], x[drawn], ids[drawn]).mAP)
    single = [evaluate(xp.asarray(x), ids, protocol=RandomGallery(1, seed=s)).mAP for s in range(8)]
    assert len(set(single)) > 1
    assert set(single) <= set(results)
    result = evaluate(x, ids, protocol=RandomGallery(400))
    assert result.mAP == pytest.approx(np.mean(results), abs=4 * np.std(results) / 20)
    assert (result.n_valid, result.n_skipped, result.n_ignored) == (6, 0, 1)
    assert result.to_dict() == evaluate(x, ids, protocol=RandomGallery(400)).to_dict()


@pytest.mark.parametrize("shot_count", [1, 2])
def test_random_gallery_repeated_items_draws_shot_count_of_each_id_and_camera(xp, shot_count):
    split = dense.load_recorded_split("sysu", np)

    def repeat_gallery(count):
        return {k: x.repeat(count, axis=0) if "gallery" in k else x for k, x in split.items()}

    expected = evaluate(**repeat_gallery(shot_count), protocol=SYSU(), scores="mrr")
    protocol, repeated = [SYSU(), RandomGallery(2, shot_count)], repeat_gallery(3)
    result = evaluate(**dense.move_to_device(repeated, xp), protocol=protocol, scores="mrr")
    assert result.summary() == pytest.approx(expected.summary())
    labels = {name: x for name, x in repeated.items() if "_" in name}
    from_matrix = evaluate_distances(dense.compute_distances(repeated), **labels, protocol=protocol)
    np.testing.assert_allclose(from_matrix.ap, expected.ap)


def test_sysu_camera_names_equal_camera_numbers():
    split = dense.load_recorded_split("sysu", np)
    named = {k: [f"cam{i}" for i in x] if "cams" in k else x for k, x in split.items()}
    assert evaluate(**named, protocol=SYSU()).mAP == evaluate(**split, protocol=SYSU()).mAP


LISTS, NO_IDS = RelevanceLists([[0]]), {"query_ids": None, "gallery_ids": None}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": SYSU()}, "SYSU needs cameras"),
        ({"protocol": SYSU(), "query_cams": [2], "gallery_cams": [0, 1]}, "count from 0"),
        ({"protocol": SYSU(), "ties": "expected"}, "cannot be combined with protocols.SYSU"),
        ({"single_gallery_shot": True, "ties": "expected"}, "cannot be combined with single"),
        ({"protocol": RandomGallery(), "rerank": KReciprocal()}, "rerank cannot be combined"),
        ({"protocol": [RandomGallery(), RandomGallery(2)]}, "twice"),
        ({"protocol": ClothesChanging([1])}, "without gallery_clothes"),
        ({"protocol": ClothesChanging([1], [1])}, "gallery_clothes has 1 entries"),
        ({"protocol": ClothesChanging([1], [2, 1], "same")}, "no query has a match under"),
        ({"protocol": LISTS}, "pass None for query_ids"),
        ({"protocol": [LISTS, SYSU()], **NO_IDS}, "cannot be combined with RelevanceLists"),
        ({"protocol": [LISTS, LISTS], **NO_IDS}, "two RelevanceLists"),
        ({"protocol": RelevanceLists([[2]]), **NO_IDS}, r"positives\[0\] contains 2"),
        ({"protocol": RelevanceLists([[0]], [[-1]]), **NO_IDS}, r"ignored\[0\] contains -1"),
        ({"protocol": RelevanceLists([[True, False]]), **NO_IDS}, "flatnonzero"),
        ({"protocol": RelevanceLists([[0], [1]]), **NO_IDS}, "positives has 2 entries"),
        ({"protocol": RelevanceLists({0: [1]}), **NO_IDS}, "not a dict"),
        ({"protocol": RelevanceLists([[]]), **NO_IDS}, "no query has a match"),
        ({"query_ids": None}, "None needs protocols.RelevanceLists"),
        ({"fpir": 0.1}, "fpir needs impostors"),
        ({"fpir": 2}, "fpir must be"),
        ({"protocol": IgnoreEqual(None)}, "query_keys must have one entry for each query"),
        (
            {
                "gallery": None,
                "gallery_ids": None,
                "query": [[0], [1]],
                "query_ids": [1, 1],
                "protocol": RandomGallery(shot_count=2),
            },
            "leaves no query",
        ),
        ({"gallery_ids": [[1, 2], [3]]}, r"gallery_ids must contain .* entry 0 is \[1, 2\]"),
        ({"scores": iter(["mrr"])}, "scores must be one or a list"),
        ({"roc": True, "gallery_ids": [1, 1]}, "roc needs non-matches"),
    ],
)
def test_evaluate_invalid_protocol_or_combination_raises(options, message):
    split = {"query": [[0]], "query_ids": [1], "gallery": [[1], [2]], "gallery_ids": [1, 2]}
    with pytest.raises(ValueError, match=message):
        evaluate(**split | options)
