"""The scores against torchmetrics and pytorch-metric-learning."""

import pytest

from chainer_reid import evaluate
from tests.strategies import make_clustered_split

torch = pytest.importorskip("torch", reason="the libraries to compare with need PyTorch")

SPLIT = [torch.as_tensor(x) for x in make_clustered_split(40, 300, 8, id_count=12)]


@pytest.mark.parametrize("k", [1, 10, 60])
def test_scores_clustered_split_equal_torchmetrics(k):
    retrieval = pytest.importorskip("torchmetrics.retrieval", reason="needs torchmetrics")
    query, query_ids, gallery, gallery_ids = SPLIT
    peers = {
        f"map_hits@{k}": retrieval.RetrievalMAP(top_k=k),
        f"precision@{k}": retrieval.RetrievalPrecision(top_k=k),
        f"hit_rate@{k}": retrieval.RetrievalHitRate(top_k=k),
        f"recall_fraction@{k}": retrieval.RetrievalRecall(top_k=k),
        f"ndcg@{k}": retrieval.RetrievalNormalizedDCG(top_k=k),
        "mrr": retrieval.RetrievalMRR(),
        "r_precision": retrieval.RetrievalRPrecision(),
        "mAP": retrieval.RetrievalMAP(),
    }
    similarities = 1 / (1 + torch.cdist(query, gallery))  # torchmetrics needs them positive
    is_match, indices = query_ids[:, None] == gallery_ids, torch.arange(40)[:, None].expand(40, 300)
    expected = {name: float(peer(similarities, is_match, indices)) for name, peer in peers.items()}
    assert evaluate(*SPLIT, scores=list(peers)).scores == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("set_count", [1, 2])
def test_scores_clustered_split_equal_pytorch_metric_learning(set_count):
    pytest.importorskip("pytorch_metric_learning", reason="needs pytorch-metric-learning")
    pytest.importorskip("faiss", reason="pytorch-metric-learning's search needs faiss")
    from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator

    names = {
        "precision_at_1": "hit_rate@1",
        "r_precision": "r_precision",
        "mean_average_precision_at_r": "map_at_r",
        "mean_average_precision": "map_cut@100",
        "mean_reciprocal_rank": "mrr",
    }
    split = SPLIT[-2 * set_count :]
    expected = AccuracyCalculator(tuple(names), k=100).get_accuracy(*split)
    scores = evaluate(*split, scores=list(names.values())).scores
    assert {peer: scores[name] for peer, name in names.items()} == pytest.approx(expected, abs=1e-5)
