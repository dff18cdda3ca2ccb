"""ReIDEvaluator with Chainer's triggers and snapshots."""

import chainer
import numpy as np
import pytest
from chainer import serializers, training
from chainer.datasets import TupleDataset
from chainer.iterators import SerialIterator
from chainer.training import extensions
from chainer.training.triggers import EarlyStoppingTrigger, MaxValueTrigger

from chainer_reid import ReIDEvaluator

pytestmark = pytest.mark.filterwarnings("ignore:.*diverged:RuntimeWarning")

SNAPSHOT_PRIORITY = extensions.snapshot().priority

#: Embeddings of the ids 1, 1, 2, 2, in ascending order of mAP, and those of a diverged model.
EMBEDDINGS = {
    "poor": [0, 10, 1, 11],
    "fair": [0, 1, 3, 9],
    "good": [0, 1, 8, 9],
    "nan": [np.nan] * 4,
}


def build_trainer(directory, schedule, stop_trigger=None, **extend_options):
    """Return a Trainer with 2 iterations per epoch, whose epochs score as ``schedule`` names."""
    schedule = schedule.split()
    model = chainer.links.Linear(1, 1)
    updater = training.StandardUpdater(
        SerialIterator(np.ones((2, 1), np.float32), 1),
        chainer.optimizers.SGD().setup(model),
        loss_func=lambda x: chainer.functions.sum(model(x)),
    )
    trainer = training.Trainer(updater, stop_trigger or (len(schedule), "epoch"), directory)
    evaluator = ReIDEvaluator(
        SerialIterator(TupleDataset(np.arange(4), [1, 1, 2, 2]), 4, repeat=False),
        None,
        lambda rows: np.float32(EMBEDDINGS[schedule[updater.epoch - 1]])[rows],
    )
    trainer.extend(evaluator, **extend_options)
    trainer.extend(extensions.LogReport())
    return trainer


def record_epochs(trainer, trigger, priority=SNAPSHOT_PRIORITY):
    """Return the list to which each epoch is appended in which ``trigger`` fires."""
    epochs = []
    trainer.extend(lambda _: epochs.append(trainer.updater.epoch), "best", trigger, priority)
    return epochs


@pytest.mark.parametrize("key", ["reid/mAP", "reid/rank1", "reid/mINP", "main/mAP"])
def test_early_stopping_minimizing_a_score_raises_before_training(tmp_path, key):
    trainer = build_trainer(tmp_path, "poor", EarlyStoppingTrigger(monitor=key))
    with pytest.raises(ValueError, match='mode="max"'):
        trainer.run()
    assert trainer.updater.iteration == 0


@pytest.mark.parametrize("autoload", [False, True])
@pytest.mark.parametrize("stop_epoch", [2, 3, 4])
def test_early_stopping_resumed_run_stops_at_same_epoch(tmp_path, stop_epoch, autoload):
    for max_epoch in stop_epoch, 9:
        trigger = EarlyStoppingTrigger(
            monitor="reid/mAP", mode="max", max_trigger=(max_epoch, "epoch")
        )
        trainer = build_trainer(tmp_path, "poor good nan" + " fair" * 6, trigger)
        trainer.extend(extensions.snapshot(filename="snapshot", autoload=autoload))
        if max_epoch == 9 and not autoload:
            serializers.load_npz(tmp_path / "snapshot", trainer)
        trainer.run()
    assert trainer.updater.epoch == 5


def test_early_stopping_unaligned_evaluations_still_stop(tmp_path):
    trigger = EarlyStoppingTrigger(monitor="reid/mAP", mode="max", max_trigger=(9, "epoch"))
    odd_iterations = training.triggers.ManualScheduleTrigger(list(range(3, 18, 2)), "iteration")
    trainer = build_trainer(tmp_path, "good" + " poor" * 8, trigger, trigger=odd_iterations)
    trainer.run()
    assert trainer.updater.iteration == 9


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("nan poor good fair", [2, 3]), ("poor nan good", [1, 3]), ("nan nan", [])],
)
def test_max_value_trigger_diverged_epochs_are_skipped(tmp_path, schedule, expected):
    trainer = build_trainer(tmp_path, schedule)
    epochs = record_epochs(trainer, MaxValueTrigger("reid/mAP"))
    trainer.run()
    assert epochs == expected


def test_max_value_trigger_epochs_without_evaluation_are_skipped(tmp_path):
    trainer = build_trainer(tmp_path, "good poor good fair", name="test", trigger=(2, "epoch"))
    epochs = record_epochs(trainer, MaxValueTrigger("test/mAP"))
    trainer.run()
    assert epochs == [2, 4]


def test_max_value_trigger_shared_by_extensions_fires_for_each(tmp_path):
    trainer, trigger = build_trainer(tmp_path, "fair poor good"), MaxValueTrigger("reid/mAP")
    epochs = [record_epochs(trainer, trigger) for _ in range(2)]
    trainer.run()
    assert epochs == [[1, 3], [1, 3]]


@pytest.mark.parametrize("file_format", ["npz", "hdf5"])
@pytest.mark.parametrize("stop_iteration", range(1, 8))
def test_max_value_trigger_resumed_run_selects_same_epochs(tmp_path, stop_iteration, file_format):
    save, load = (getattr(serializers, f"{verb}_{file_format}") for verb in ("save", "load"))
    selected = []
    for iteration_count in stop_iteration, 10:
        trainer = build_trainer(tmp_path, "nan fair poor good fair", (iteration_count, "iteration"))
        trainer.extend(extensions.snapshot(save, "snapshot"), trigger=(1, "iteration"))
        epochs = record_epochs(trainer, MaxValueTrigger("reid/mAP"))
        if iteration_count == 10:
            load(tmp_path / "snapshot", trainer)
        trainer.run()
        selected += epochs
    assert selected == [2, 4]
    assert [entry["epoch"] for entry in trainer.get_extension("LogReport").log] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("key", "priority", "message"),
    [("reid/map", 0, "monitor one of reid/mAP"), ("reid/mAP", 400, "priority below 300")],
)
def test_max_value_trigger_unobservable_key_raises_before_training(
    tmp_path, key, priority, message
):
    trainer = build_trainer(tmp_path, "poor")
    record_epochs(trainer, MaxValueTrigger(key), priority)
    with pytest.raises(ValueError, match=message):
        trainer.run()
    assert trainer.updater.iteration == 0


def test_evaluator_iterator_without_reset_raises_before_training(tmp_path):
    trainer = build_trainer(tmp_path, "poor")
    trainer.extend(ReIDEvaluator(iter([[(np.ones(1), 1)]]), None, abs))
    with pytest.raises(ValueError, match="query_iter has no reset method"):
        trainer.run()
