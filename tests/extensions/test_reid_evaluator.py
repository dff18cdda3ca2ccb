import contextlib
import io
import json

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest
from chainer import training
from chainer.datasets import TupleDataset
from chainer.iterators import SerialIterator
from chainer.training import extensions

from chainer_reid import KReciprocal, ReIDEvaluator, embed, evaluate
from tests.strategies import make_clustered_split


def make_test_iterator(*columns, batch_size=7):
    return SerialIterator(TupleDataset(*columns), batch_size, repeat=False)


@pytest.mark.parametrize("batch_size", [1, 2, 3, 4])
def test_evaluator_any_batch_size_gives_same_scores(batch_size):
    query = make_test_iterator(np.float32([[0], [10], [20]]), [1, 2, 3], batch_size=batch_size)
    gallery = make_test_iterator(
        np.float32([[1], [11], [19], [21.5]]), [1, 2, 9, 3], batch_size=batch_size
    )
    report = ReIDEvaluator(query, gallery, F.identity)()
    assert list(report) == ["reid/mAP", "reid/mINP", "reid/rank1", "reid/rank5", "reid/rank10"]
    assert (report["reid/mAP"], report["reid/rank1"]) == pytest.approx((5 / 6, 2 / 3))


@pytest.mark.parametrize(
    "options", [{"metric": "cosine", "fpr": 0.1}, {"rerank": KReciprocal(5, 2)}]
)
def test_evaluator_string_labels_and_options_match_evaluate(xp, options):
    query, query_ids, gallery, gallery_ids = make_clustered_split(30, 200, noise=2)
    query_cams, gallery_cams = (np.array(["door", "hall"])[np.arange(n) % 2] for n in (30, 200))
    iterators = (
        make_test_iterator(query, query_ids.astype(str), query_cams),
        make_test_iterator(gallery, gallery_ids.astype(str), gallery_cams),
    )
    report = ReIDEvaluator(
        *iterators, lambda x: x, device=-1 if xp is np else 0, ranks=[500], **options
    )()
    expected = evaluate(
        query,
        query_ids,
        gallery,
        gallery_ids,
        query_cams=query_cams,
        gallery_cams=gallery_cams,
        **options,
    )
    assert (
        report.items()
        <= {f"reid/{name}": value for name, value in expected.summary([500]).items()}.items()
    )
    assert ("reid/tpr@0.1" in report) == ("fpr" in options)


def test_evaluator_model_runs_in_test_mode_without_graph():
    seen = set()

    def model(x):
        seen.add((chainer.config.train, chainer.config.enable_backprop))
        return x[:, :, None, None]

    ReIDEvaluator(make_test_iterator(*make_clustered_split(60, 0)[:2]), None, model)()
    assert seen == {(False, False)}


def test_evaluator_custom_converter_receives_complete_examples():
    def converter(batch, device):
        return np.float32([[sum(x)] for x, _ in batch]), [label for _, label in batch]

    evaluator = ReIDEvaluator(
        make_test_iterator([[1], [0, 1], [9]], [1, 1, 2]), None, F.identity, converter=converter
    )
    assert evaluator()["reid/mAP"] == evaluator.result.mAP == 1


def test_evaluator_with_stock_extensions_reports_scores(tmp_path):
    x, t, held_x, held_t = make_clustered_split(200, 60, id_count=5, noise=2)
    model = L.Classifier(L.Linear(32, 5))
    batches = SerialIterator(TupleDataset(x, t), 20)
    trainer = training.Trainer(
        training.StandardUpdater(batches, chainer.optimizers.Adam(0.01).setup(model)),
        (3, "epoch"),
        tmp_path,
    )
    printed = io.StringIO()
    trainer.extend(extensions.Evaluator(make_test_iterator(held_x, held_t), model))
    trainer.extend(
        ReIDEvaluator(make_test_iterator(held_x, held_t), None, model, eval_func=model.predictor)
    )
    trainer.extend(ReIDEvaluator(make_test_iterator(x, t), None, model.predictor), name="seen")
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.PrintReport(["reid/mAP"], out=printed))
    trainer.extend(extensions.PlotReport(["reid/mAP"], "epoch"))
    trainer.extend(
        extensions.snapshot_object(model, "best"),
        trigger=training.triggers.MaxValueTrigger("reid/mAP"),
    )
    trainer.run()
    last = json.loads((tmp_path / "log").read_text())[-1]
    assert last["reid/mAP"] == evaluate(model.predictor(held_x), held_t).mAP != last["seen/mAP"]
    assert "validation/main/accuracy" in last
    assert f"{last['reid/mAP']:g}" in printed.getvalue()
    assert {"best", "plot.png"} < {path.name for path in tmp_path.iterdir()}


def test_evaluator_list_of_batches_in_trainer_reports_scores(tmp_path):
    x, t = make_clustered_split(40, 0, id_count=5, noise=2)[:2]
    examples, model = list(zip(x, t)), L.Classifier(L.Linear(32, 5))
    updater = training.StandardUpdater(
        SerialIterator(examples, 20), chainer.optimizers.SGD().setup(model)
    )
    trainer = training.Trainer(updater, (2, "epoch"), tmp_path)
    trainer.extend(ReIDEvaluator([examples[:25], examples[25:]], None, F.identity))
    trainer.run()
    assert trainer.observation["reid/mAP"] == evaluate(x, t).mAP


def test_evaluator_diverged_model_reports_nan():
    evaluator = ReIDEvaluator(
        make_test_iterator(*make_clustered_split(60, 0)[:2]), None, lambda x: x * np.nan
    )
    with pytest.warns(RuntimeWarning, match="diverged"):
        report = evaluator()
    assert len(report) == 5
    assert np.isnan(list(report.values())).all()


def test_evaluator_invalid_arguments_raise_at_construction():
    batches = make_test_iterator(np.eye(2), [1, 1])
    for target in L.Classifier(L.Linear(2)), lambda x, t: x:
        with pytest.raises(ValueError, match="pass eval_func"):
            ReIDEvaluator(batches, None, target)
    with pytest.raises(ValueError, match="repeat=False"):
        ReIDEvaluator(SerialIterator([1], 1), None, F.identity)
    with pytest.raises(ValueError, match="gallery_iter=None"):
        ReIDEvaluator(batches, batches, F.identity)
    with pytest.raises(ValueError, match=r"query_iter must be an iterator.*NoneType"):
        ReIDEvaluator(None, batches, F.identity)
    with pytest.raises(ValueError, match="target must be callable"):
        ReIDEvaluator(batches, None, None)
    with pytest.raises(ValueError, match="eval_func must be callable"):
        ReIDEvaluator(batches, None, F.identity, eval_func="predictor")
    with pytest.raises(ValueError, match="ranks must be a sequence"):
        ReIDEvaluator(batches, None, F.identity, ranks=5)
    with pytest.raises(ValueError, match="metric must be"):
        ReIDEvaluator(batches, None, F.identity, metric="l2")
    with pytest.raises(TypeError, match="metrc"):
        ReIDEvaluator(batches, None, F.identity, metrc="cosine")


def test_evaluator_malformed_examples_or_embeddings_raise():
    with pytest.raises(ValueError, match=r"\(x, id\) or \(x, id, camera\)"):
        ReIDEvaluator(make_test_iterator(np.eye(2)), None, F.identity)()
    with pytest.raises(ValueError, match="one embedding for each of 2 examples"):
        ReIDEvaluator(make_test_iterator(np.eye(2), [1, 1]), None, F.sum)()


def test_embed_tuple_input_is_passed_as_tuple():
    examples = [((np.float32([a]), np.float32([b])), 1) for a, b in [(1, 2), (3, 4)]]
    batches = SerialIterator(examples, 2, repeat=False, shuffle=False)
    assert embed(batches, np.hstack).embeddings.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "dataset", [TupleDataset(np.eye(2), [1, 1]), [(np.ones(2), 1)], np.eye(2), {"x": np.eye(2)}]
)
def test_embed_data_set_raises_with_iterator_remedy(dataset):
    with pytest.raises(ValueError, match=r"must be an iterator.*SerialIterator"):
        embed(dataset, F.identity)
    with pytest.raises(ValueError, match="query_iter must be an iterator"):
        ReIDEvaluator(dataset, None, F.identity)


def test_embed_list_of_batches_is_accepted():
    assert embed([[(np.ones(2), 7)], [(np.ones(2), 8)]], F.identity).ids.tolist() == [7, 8]


def test_embed_camera_on_some_examples_raises():
    with pytest.raises(ValueError, match="only 1 of the first 2 examples have a camera"):
        embed([[(np.ones(2), 7, 1), (np.ones(2), 8)]], F.identity)


def test_embed_reused_output_buffer_keeps_each_batch():
    buffer = np.empty((1, 1))
    batches = [[(np.float64([value]), 1)] for value in range(3)]
    embeddings = embed(batches, lambda x: np.add(x, 1, out=buffer)).embeddings
    assert embeddings.ravel().tolist() == [1, 2, 3]


def test_embed_device_arrays_are_used_in_their_device_context(xp, monkeypatch):
    if xp is np:
        pytest.skip("the host has no device context")
    depths, depth = [], 0
    using_device, concatenate = chainer.using_device, xp.concatenate

    @contextlib.contextmanager
    def track_device(device):
        nonlocal depth
        depth += device.xp is xp
        with using_device(device):
            yield
        depth -= device.xp is xp

    monkeypatch.setattr(chainer, "using_device", track_device)
    monkeypatch.setattr(xp, "concatenate", lambda x: depths.append(depth) or concatenate(x))
    embed([[(np.ones(2), 1)]], xp.asarray)
    assert depths == [1]


def test_evaluator_float16_ids_that_merge_raise():
    ids = np.array([3000, 3000, 3001, 3001]).astype(np.float16)
    iterator = make_test_iterator(np.float32([[0], [10], [1], [11]]), ids)
    with pytest.raises(ValueError, match="float16"):
        ReIDEvaluator(iterator, None, F.identity)()


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("gallery_kind", ["same object", "copy", "reversed list"])
def test_evaluator_gallery_equal_to_queries_scores_leave_one_out(gallery_kind, shuffle):
    x, ids = np.random.default_rng(0).normal(size=(40, 8)), np.arange(40) // 4
    query = TupleDataset(x, ids)
    gallery = {
        "same object": query,
        "copy": TupleDataset(np.asfortranarray(x), ids.tolist()),
        "reversed list": query[::-1],
    }[gallery_kind]
    evaluator = ReIDEvaluator(
        SerialIterator(query, 7, False, shuffle), SerialIterator(gallery, 9, False, shuffle), abs
    )
    evaluator()
    assert evaluator.result.to_dict() == evaluate(abs(x), ids).to_dict()


def test_evaluator_one_randomly_transformed_data_set_scores_leave_one_out():
    random, ids = np.random.default_rng(0), np.arange(40) // 4
    x = random.normal(size=(40, 8))
    dataset = chainer.datasets.TransformDataset(
        TupleDataset(x, ids), lambda example: (example[0] + random.normal(0, 1e-9), example[1])
    )
    iterators = [SerialIterator(dataset, 7, repeat=False) for _ in range(2)]
    assert ReIDEvaluator(*iterators, F.identity)()["reid/mAP"] == evaluate(x, ids).mAP


def test_evaluator_disjoint_orders_over_one_data_set_stay_separate():
    x, ids = np.random.default_rng(0).normal(size=(40, 8)), np.arange(40) // 4
    dataset = TupleDataset(x, ids)
    iterators = [
        SerialIterator(dataset, 7, False, order_sampler=lambda *_, rows=rows: rows)
        for rows in (np.arange(0, 40, 2), np.arange(1, 40, 2))
    ]
    expected = evaluate(x[::2], ids[::2], x[1::2], ids[1::2]).mAP
    assert ReIDEvaluator(*iterators, F.identity)()["reid/mAP"] == expected
