import numpy as np
import pandas
import pytest
from hypothesis import given, strategies as st
from sklearn.cluster import DBSCAN

from chainer_reid import (
    KReciprocal,
    cluster_embeddings,
    compute_jaccard_graph,
    evaluate,
    expand_queries,
    pool_embeddings,
    search,
)
from chainer_reid._core.arrays import to_host
from tests.protocols import dense
from tests.strategies import override_tuning, tuning_settings


def compute_dense_jaccard(distances, size, half_size, k2):
    """``distances`` is square, and is also the exponent of the weights."""
    order = distances.argsort(axis=1, kind="stable")

    def find_reciprocal(i, length):
        return {j for j in order[i, :length] if i in order[j, :length]}

    vectors = np.zeros_like(distances)
    for i, row in enumerate(distances):
        own = find_reciprocal(i, size)
        halves = [find_reciprocal(j, half_size) for j in own]
        members = list(own.union(*(x for x in halves if 3 * len(x & own) > 2 * len(x))))
        vectors[i, members] = np.exp(-row[members]) / np.exp(-row[members]).sum()
    vectors = vectors[order[:, :k2]].mean(axis=1)
    return 1 - np.minimum(vectors[:, None], vectors).sum(2) / np.maximum(
        vectors[:, None], vectors
    ).sum(2)


@pytest.mark.parametrize(
    ("variant", "metric"), [("fastreid", "cosine"), ("torchreid", "sqeuclidean")]
)
def test_rerank_variant_recorded_split_matches_published_code(xp, variant, metric):
    values, split = dense.load_recorded(), dense.load_recorded_split("aqe", xp, ["ids"])
    options = {"metric": metric, "rerank": KReciprocal(variant=variant)}
    distances, indices = map(to_host, search(split["query"], split["gallery"], 300, **options))
    expected = np.take_along_axis(values[f"{variant}_rerank_distance"], indices, axis=1)
    np.testing.assert_allclose(distances, expected, atol=1e-5)
    result = evaluate(**split, **options)
    assert result.mAP == pytest.approx(values[f"{variant}_rerank_mAP"], abs=2e-4)
    assert f"variant={variant}" in result.protocol


@given(
    seed=dense.seeds,
    variant=st.sampled_from(["zhong", "torchreid", "fastreid"]),
    k1=st.integers(1, 9),
    k2=st.integers(1, 5),
    scale=st.sampled_from([0.1, 1, 40]),
    settings=tuning_settings,
)
def test_rerank_variant_random_rows_match_dense_definition(
    xp, seed, variant, k1, k2, scale, settings
):
    rows = np.random.default_rng(seed).normal(0, scale, (45, 4))
    distances, sizes = dense.compute_distances({"query": rows}), [k1 + 1, round(k1 / 2) + 1, k2]
    if variant == "fastreid":
        sizes = np.minimum(sizes, k1)
    else:
        distances = (distances / distances.max(axis=1)[:, None]) ** (1 + (variant == "torchreid"))
    expected = (0.7 * compute_dense_jaccard(distances, *sizes) + 0.3 * distances)[:10, 10:]
    rerank = KReciprocal(k1, k2, variant=variant)
    with override_tuning(**settings):
        found, _ = search(xp.asarray(rows[:10]), xp.asarray(rows[10:]), 8, rerank=rerank)
    np.testing.assert_allclose(to_host(found), np.sort(expected)[:, :8], atol=1e-9)


@pytest.mark.parametrize("max_distance", [0.3, 0.6, 0.999])
def test_jaccard_graph_recorded_rows_match_published_code(xp, max_distance):
    values = dense.load_recorded()
    with override_tuning(CHUNK_ELEMENTS=1024):
        graph = compute_jaccard_graph(xp.asarray(3 * values["jac_x"]), max_distance=max_distance)
    found, entries = np.full(graph.shape, max_distance), graph.tocoo()
    found[entries.row, entries.col] = entries.data
    np.testing.assert_allclose(found, np.minimum(values["jac_distance"], max_distance), atol=1e-5)
    assert graph.data.max() <= max_distance


@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
def test_cluster_embeddings_recorded_rows_match_published_clusters(xp):
    values = dense.load_recorded()
    assert cluster_embeddings(xp.asarray(values["jac_x"])).tolist() == values["jac_dbscan"].tolist()


@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
def test_jaccard_graph_passed_to_dbscan_gives_published_clusters():
    values, dbscan = dense.load_recorded(), DBSCAN(0.6, min_samples=4, metric="precomputed")
    labels = dbscan.fit_predict(compute_jaccard_graph(values["jac_x"]))
    assert labels.tolist() == values["jac_dbscan"].tolist()


def test_cluster_embeddings_duplicate_rows_form_one_cluster():
    rows = np.eye(3).repeat([50, 5, 1], axis=0)
    labels = cluster_embeddings(rows, k1=4, k2=1, eps=0.1)
    assert labels.tolist() == [0] * 50 + [1] * 5 + [-1]
    assert cluster_embeddings([[1.0]]).tolist() == [-1]


@pytest.mark.parametrize("iteration_count", [1, 2])
def test_expand_queries_recorded_split_matches_published_code(xp, iteration_count):
    split = dense.load_recorded_split("aqe", xp, ())
    for side, rows in zip(split, expand_queries(**split, iteration_count=iteration_count)):
        expected = dense.load_recorded()[f"aqe_{side}_out_t{iteration_count}"]
        np.testing.assert_allclose(to_host(rows), expected, atol=1e-5)


@given(seed=dense.seeds, keys=st.sampled_from([["id"], ["id", "camera"]]))
def test_pool_embeddings_random_groups_equal_pandas_means(xp, seed, keys):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(60, 5))
    labels = pandas.DataFrame(
        {"id": random.integers(9, size=60), "camera": random.choice(list("ab"), 60)}
    )
    with override_tuning(CHUNK_ELEMENTS=20):
        pooled, group_ids = pool_embeddings(xp.asarray(rows), labels[keys].squeeze())
    expected = pandas.DataFrame(rows).groupby([labels[key] for key in keys]).mean()
    np.testing.assert_allclose(to_host(pooled), expected)
    assert group_ids.tolist() == expected.index.to_frame().squeeze().to_numpy().tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KReciprocal(variant="other"), "variant must be one of"),
        (lambda: search([[0]], [[1e20]], 1, rerank=KReciprocal(variant="fastreid")), "too large"),
        (lambda: compute_jaccard_graph([[1]], max_distance=1), "max_distance must be"),
        (lambda: compute_jaccard_graph([[np.nan]]), "embeddings has NaN"),
        (lambda: cluster_embeddings([[1]], eps=0), "eps must be"),
        (lambda: expand_queries([[1]], [[np.inf]]), "gallery has an infinity in row 0"),
        (lambda: expand_queries([[1]], None, alpha=-1), "alpha must be"),
        (lambda: pool_embeddings([[1]], [1, 2]), "groups has 2 entries"),
    ],
)
def test_post_processing_invalid_argument_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
