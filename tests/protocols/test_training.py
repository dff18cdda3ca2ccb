"""Protocols and scores through ReIDEvaluator and MPI."""

import numpy as np
import pytest

import chainer_reid
from chainer_reid.protocols import ClothesChanging, RelevanceLists
from tests.processes import run_python
from tests.strategies import make_clustered_split

chainer = pytest.importorskip("chainer", reason="ReIDEvaluator needs Chainer")

SPLIT = make_clustered_split(30, 25, 4, id_count=12)


def run_evaluator(split, **options):
    iterators = [
        chainer.iterators.SerialIterator(list(zip(*side)), 4, repeat=False)
        for side in (split[:2], split[2:])
    ]
    return chainer_reid.ReIDEvaluator(*iterators, lambda x: x, ranks=[1], **options)()


def test_evaluator_protocol_and_scores_reports_those_of_evaluate():
    clothes = ClothesChanging(np.arange(30) % 3, np.arange(25) % 3)
    options = {"protocol": clothes, "scores": ["ndcg@5"], "fpir": 0.5, "roc": True}
    expected = chainer_reid.evaluate(*SPLIT, **options).summary()
    names = "mAP", "mINP", "rank1", "ndcg@5", "dir@0.5", "eer"
    assert run_evaluator(SPLIT, **options) == {f"reid/{name}": expected[name] for name in names}


def test_evaluator_gallery_equals_queries_applies_protocol_to_one_set():
    clothes = np.arange(30) % 3
    report = run_evaluator(SPLIT[:2] * 2, protocol=ClothesChanging(clothes, clothes))
    expected = chainer_reid.evaluate(*SPLIT[:2], protocol=ClothesChanging(clothes))
    assert report["reid/mAP"] == expected.mAP


def test_evaluator_relevance_lists_replace_ids():
    lists = RelevanceLists([[i % 25, 3] for i in range(30)])
    expected = chainer_reid.evaluate(SPLIT[0], None, SPLIT[2], None, protocol=lists)
    assert run_evaluator(SPLIT, protocol=lists)["reid/mAP"] == expected.mAP


def test_protocols_under_mpi_equal_single_process():
    assert "all ranks finished" in run_python("-m", "tests.protocols.mpi_checks", ranks=3)
