"""A query that is also in the gallery is not its own match."""

import json

import numpy as np
import pytest

from chainer_reid import KReciprocal, evaluate, evaluate_distances
from chainer_reid.cli import main
from tests import reference

NOISE = np.random.default_rng(0).normal(size=(60, 8)).astype(np.float32)
IDS = np.arange(60) % 10 - 1
ORDERS = {"same": np.arange(60), "shuffled": np.random.default_rng(1).permutation(60)}


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "cosine", "fpr": 0.1},
        {"rerank": KReciprocal()},
        {"single_gallery_shot": True},
    ],
)
def test_evaluate_gallery_equal_to_queries_scores_leave_one_out(xp, order, options):
    actual = evaluate(xp.asarray(NOISE), IDS, xp.asarray(NOISE[order]), IDS[order], **options)
    expected = evaluate(NOISE, IDS, **options)
    assert actual.summary() == pytest.approx(expected.summary(), rel=1e-12)
    assert (actual.protocol, actual.n_ignored) == (expected.protocol, expected.n_ignored)
    assert actual.protocol.startswith("leave-one-out")
    assert actual.cmc[0] < 0.3


def test_evaluate_gallery_as_float64_copy_scores_leave_one_out():
    assert evaluate(NOISE, IDS, NOISE.tolist(), IDS.tolist()).mAP == evaluate(NOISE, IDS).mAP


def test_evaluate_gallery_containing_queries_ignores_own_rows():
    result = evaluate(NOISE[20:40], IDS[20:40], NOISE, IDS)
    np.testing.assert_array_equal(result.ap, evaluate(NOISE, IDS).ap[20:40])
    assert result.protocol.startswith("leave-one-out")


def test_evaluate_distances_matrix_of_one_set_scores_leave_one_out(xp):
    result = evaluate_distances(xp.asarray(reference.distances(NOISE, NOISE)), IDS, IDS)
    assert result.summary() == evaluate(NOISE, IDS).summary()
    assert result.protocol.startswith("leave-one-out")


def test_evaluate_second_view_with_equal_ids_keeps_every_pair():
    result = evaluate(NOISE, IDS, NOISE + np.float32(1e-2), IDS)
    assert result.cmc[0] == 1
    assert result.protocol.startswith("query against gallery")


def test_cli_gallery_equal_to_queries_scores_leave_one_out(tmp_path, capsys):
    np.savez(tmp_path / "split.npz", query=NOISE, query_ids=IDS, gallery=NOISE, gallery_ids=IDS)
    main(["evaluate", str(tmp_path / "split.npz"), "--json"])
    output = json.loads(capsys.readouterr().out)
    assert output["mAP"] == evaluate(NOISE, IDS).mAP
    assert output["protocol"].startswith("leave-one-out")
