import numpy as np
import pytest
from sklearn.cluster import DBSCAN

from chainer_reid import KReciprocal, evaluate, search
from chainer_reid._core.arrays import to_host
from tests.strategies import make_clustered_split


def assert_order_independent(xp, rows, ids, query_count, shuffle_count, **options):
    random, summaries = np.random.default_rng(0), []
    for _ in range(shuffle_count):
        queries = random.permutation(query_count)
        items = query_count + random.permutation(len(rows) - query_count)
        arrays = xp.asarray(rows[queries]), ids[queries], xp.asarray(rows[items]), ids[items]
        summaries.append(evaluate(*arrays, rerank=KReciprocal(), **options).summary())
    assert summaries == summaries[:1] * shuffle_count


def test_rerank_shuffled_binary_codes_give_one_score():
    rows, ids, _, _ = make_clustered_split(1200, 0, 16, id_count=60, noise=0.7)
    assert len(np.unique(rows > 0, axis=0)) < len(rows)
    assert_order_independent(np, np.float32(rows > 0), ids, 200, 5)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine"])
@pytest.mark.parametrize("kind", ["integers", "duplicates", "multiples"])
def test_rerank_shuffled_tied_rows_give_one_score(xp, kind, metric):
    rows, ids, _, _ = make_clustered_split(150, 0, 3, id_count=8)
    repeated = rows[np.arange(150) % 5]
    rows = {
        "integers": rows.round(),
        "duplicates": repeated,
        "multiples": repeated * 2.0 ** (np.arange(150) % 7)[:, None],
    }[kind]
    assert_order_independent(xp, rows, ids, 30, 3, metric=metric)


@pytest.mark.parametrize("lambda_", [0, 0.3])
@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine"])
def test_search_reranked_distances_are_accepted_by_dbscan(xp, metric, lambda_):
    rows = make_clustered_split(120, 0, 8, id_count=12, noise=0.05)[0]
    distances, indices = map(
        to_host,
        search(xp.asarray(rows), None, 119, metric=metric, rerank=KReciprocal(30, 6, lambda_)),
    )
    assert distances.min() >= 0
    matrix = np.zeros((120, 120))
    np.put_along_axis(matrix, indices, distances, axis=1)
    assert DBSCAN(0.3, metric="precomputed").fit_predict(matrix).max() > 0


def test_result_reranked_protocol_states_metric_and_parameters():
    split = make_clustered_split(20, 80, id_count=5)
    result = evaluate(*split, metric="cosine", rerank=KReciprocal(7, 3, 0.25))
    for text in str(result), result.to_dict()["protocol"]:
        assert "cosine, k1=7, k2=3, lambda=0.25" in text
