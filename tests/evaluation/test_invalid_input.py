import numpy as np
import pytest

from chainer_reid import KReciprocal, evaluate, evaluate_distances, search
from tests.strategies import make_clustered_split, override_tuning

VALID_ARGUMENTS = {
    "query": np.eye(2),
    "query_ids": [1, 2],
    "gallery": np.ones((3, 2)),
    "gallery_ids": [1, 2, 3],
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": np.ones(2)}, r"query must have shape \(items, dimensions\)"),
        ({"gallery": np.ones((3, 2, 1))}, "gallery must have shape"),
        ({"gallery": np.ones((3, 5))}, "query has 2 dimensions but gallery has 5"),
        ({"query": [[1, 2], [3]]}, "query"),
        ({"query": np.eye(2) * 1j}, "query must contain real numbers"),
        ({"query": [["1", "2"]] * 2}, "query must contain real numbers"),
        ({"query": np.ma.masked_equal(np.eye(2), 0)}, "query has masked entries"),
        ({"query": np.ones((0, 2)), "query_ids": []}, "query is empty"),
        ({"gallery": np.ones((3, 0))}, "gallery is empty"),
        ({"query": np.eye(2) * 1e200}, r"query has 1e\+200 in row 0; the limit"),
        ({"query_ids": [1]}, "query_ids has 1 entries but query has 2 rows"),
        ({"gallery_ids": [1, 2]}, "gallery_ids has 2 entries but gallery has 3 rows"),
        ({"query_ids": np.ones((1, 2), int)}, r"query_ids must have shape \(items,\).*ravel"),
        ({"query_ids": np.ma.masked_equal([1, 2], 1)}, "query_ids has masked entries"),
        ({"query_ids": None}, "query_ids must have shape"),
        ({"query_ids": ["1", "2"]}, "query_ids contains strings .* gallery_ids contains numbers"),
        ({"query_ids": [1, "2"]}, "query_ids mixes strings"),
        ({"query_ids": np.array([1, np.nan])}, "query_ids .* entry 1 is nan"),
        ({"query_ids": [1, None]}, "query_ids .* entry 1 is None"),
        ({"query_ids": np.float32([1, 2**24])}, "query_ids contains 16777216 as float32"),
        ({"query_ids": [1.5, 2]}, "query_ids must contain integers"),
        ({"query_ids": [-1, -1]}, "query_ids contains only ignore_label"),
        ({"gallery_ids": [-1, -1, -1]}, "no identity in query_ids is in the gallery"),
        ({"gallery": None, "gallery_ids": None}, "occurs only once"),
        ({"gallery_ids": None}, "gallery and gallery_ids go together"),
        ({"gallery": None, "gallery_ids": None, "gallery_cams": [1, 2]}, "without a gallery"),
        ({"query_cams": [0, 1]}, "query_cams was given without gallery_cams"),
        ({"query_cams": [0], "gallery_cams": [0, 1, 2]}, "query_cams has 1 entries"),
        ({"query_cams": ["a", "b"], "gallery_cams": [0, 1, 2]}, "query_cams contains strings"),
        ({"separate_cameras": True}, "separate_cameras needs cameras"),
        ({"metric": "l2"}, "metric must be one of 'sqeuclidean', 'euclidean', 'cosine'"),
        ({"ties": "best"}, "ties must be one of"),
        ({"ignore_label": [-1, 0]}, "ignore_label must be"),
        ({"rerank": True}, "rerank must be None or a KReciprocal"),
        ({"fpr": 5}, "fpr must be"),
        ({"fpr": 0.1, "query_ids": [1, 1], "gallery_ids": [1, 1, 1]}, "fpr needs non-matches"),
        ({"comm": "world"}, "comm must be"),
    ],
)
def test_evaluate_invalid_argument_error_names_argument_and_cause(change, message):
    with pytest.raises(ValueError, match=message):
        evaluate(**VALID_ARGUMENTS | change)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(3), [1], [1, 2, 3]), "distances must have shape"),
        ((np.ones((3, 1)), [1], [1, 2, 3]), "query_ids has 1 entries but distances has 3 rows"),
        (
            (np.ones((1, 2)), [1], [1, 2, 3]),
            "gallery_ids has 3 entries but distances has 2 columns",
        ),
        ((np.ones((2, 3)), [1, 1]), "distances must be square"),
        (([[1, 2], [3, np.inf]], [1, 9], [1, -1]), "distances has an infinity in row 1"),
    ],
)
def test_evaluate_distances_invalid_argument_error_names_argument_and_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        evaluate_distances(*arguments)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("query_count", [2, 60])
@pytest.mark.parametrize("label", [-1, 777, "match"])
def test_evaluate_and_search_non_finite_value_error_names_row(
    xp, metric, value, dtype, query_count, label
):
    for side, row in ("query", 1), ("gallery", 1201):
        split = dict(zip(VALID_ARGUMENTS, make_clustered_split(query_count, 1500)))
        split[side] = split[side].astype(dtype)
        split[side][row, 5] = value
        split[f"{side}_ids"][row] = split["query_ids"][0] if label == "match" else label
        split |= {name: xp.asarray(split[name]) for name in ("query", "gallery")}
        message = f"{side} has (NaN|an infinity) in row {row};"
        with (
            override_tuning(2, MAX_CONVERTED_ELEMENTS=0, MIN_TASK_COST=1),
            pytest.raises(ValueError, match=message),
        ):
            evaluate(**split, metric=metric)
        with pytest.raises(ValueError, match=message):
            search(split["query"], split["gallery"], 3, metric=metric)


@pytest.mark.parametrize("k", [0, -1, 1.5, None, True])
def test_search_invalid_k_raises(k):
    with pytest.raises(ValueError, match="k must be an integer"):
        search(np.eye(2), np.eye(2), k)


@pytest.mark.parametrize("options", [{"k1": 0}, {"k2": 0.5}, {"lambda_": 1.1}, {"lambda_": np.nan}])
def test_k_reciprocal_invalid_option_raises(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        KReciprocal(**options)


@pytest.mark.parametrize(
    "convert",
    [
        np.float64,
        np.int8,
        lambda ids: ids.astype(str),
        lambda ids: ids.astype("S"),
        lambda ids: ids.astype(str).astype(object),
        list,
    ],
)
def test_evaluate_any_label_type_ignores_minus_one(convert):
    query, query_ids, gallery, gallery_ids = make_clustered_split(20, 200)
    query_ids, gallery_ids = query_ids - 1, gallery_ids - 1
    result = evaluate(query, convert(query_ids), gallery, convert(gallery_ids))
    rows, columns = query_ids >= 0, gallery_ids >= 0
    assert (
        result.mAP
        == evaluate(query[rows], query_ids[rows], gallery[columns], gallery_ids[columns]).mAP
    )
    assert result.n_ignored == (~rows).sum() + (~columns).sum() > 0
