import json
import pickle

import numpy as np
import pytest

from chainer_reid import evaluate, evaluate_distances
from tests.strategies import make_clustered_split


@pytest.fixture
def result():
    return evaluate_distances([[1, 2, 3]] * 3, [1, 7, -1], [2, 1, -1], fpr=0)


def test_cmc_curve_index_past_end_gives_last_value(result):
    curve = result.cmc
    assert (curve[0], curve[1], curve[10_000], curve[-1]) == (0, 1, 1, 1)
    assert curve[:500].tolist() == [0] + [1] * 499
    assert curve[[0, 4, 999]].tolist() == [0, 1, 1]
    assert len(list(curve)) == len(curve) == 100
    assert type(curve * 100) is type(curve[:5]) is np.ndarray
    assert isinstance(curve.max(), float)
    assert pickle.loads(pickle.dumps(result)).cmc[999] == 1


def test_result_string_states_protocol_and_excluded_counts(result):
    for text in (
        "mAP (trapezoid)",
        "no cameras",
        "ties=worst",
        "1 scored, 1 skipped",
        "ignored items    2",
    ):
        assert text in str(result)


def test_result_to_dict_is_strict_json(result):
    loaded = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (loaded["mAP"], loaded["ap"], loaded["thresholds"][0]["threshold"]) == (
        0.5,
        [0.5, None, None],
        None,
    )


def test_evaluate_shuffled_sets_give_identical_scores():
    query, query_ids, gallery, gallery_ids = make_clustered_split(200, 900, width=4)
    query, gallery = query.round(), gallery.round()
    rows, columns = (np.random.default_rng(0).permutation(len(x)) for x in (query, gallery))
    shuffled = evaluate(query[rows], query_ids[rows], gallery[columns], gallery_ids[columns])
    assert shuffled.summary() == evaluate(query, query_ids, gallery, gallery_ids).summary()


def test_result_summary_rank_zero_raises(result):
    assert result.summary([2**70])[f"rank{2**70}"] == 1
    with pytest.raises(ValueError, match="ranks must be an integer of at least 1"):
        result.summary([0])
