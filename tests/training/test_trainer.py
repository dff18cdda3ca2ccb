import json
from dataclasses import replace

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest
from hypothesis import given, strategies as st

import chainer_reid
from chainer_reid import Recipe, ReIDDataset, build_trainer, hold_out_identities, load_snapshot
from chainer_reid._training import snapshots
from chainer_reid._training.batches import AugmentedBatches
from chainer_reid._training.trainer import compute_learning_rate

RECIPE = Recipe(iterations=40, p=4, k=2, learning_rate=0.02, validation_interval=20, flip=0)


class LinearModel(chainer.Chain):
    def __init__(self, loss_sign=1):
        super().__init__()
        self.loss_sign = loss_sign
        with self.init_scope():
            self.linear = L.Linear(16, 16, initialW=np.eye(16, dtype="f"))
            self.normalization = L.BatchNormalization(16)

    def forward(self, images):
        return F.normalize(self.normalization(self.linear(images)))

    def compute_loss(self, images, labels):
        loss = chainer_reid.supervised_contrastive_loss(self(images), labels)
        chainer.report({"loss": loss}, self)
        return self.loss_sign * loss


def make_dataset(seed):
    """The upper half of an image gives its identity, and the lower half is noise."""
    random, ids = np.random.default_rng(seed), np.arange(96) // 4
    halves = random.random((24, 1, 2, 4))[ids], random.random((96, 1, 2, 4))
    return list(zip(np.concatenate(halves, axis=2).astype("f"), ids))


def make_trainer(out, model, recipe=RECIPE):
    recipe = replace(recipe, erasing=0.1)
    return build_trainer(
        model, make_dataset(0), make_dataset(1), recipe, out, ids=np.arange(96) // 4
    )


def read_scores(out):
    return [entry["reid/mAP"] for entry in json.loads((out / "log").read_text())]


def score_best_model(out):
    load_snapshot(out / "best.npz", model := LinearModel())
    embeddings, ids, _ = chainer_reid.embed([make_dataset(1)], model)
    return chainer_reid.evaluate(embeddings, ids).mAP


def test_trainer_improves_unseen_identities(tmp_path, real_xp):
    make_trainer(tmp_path, LinearModel().to_device(-1 if real_xp is np else 0)).run()
    scores = read_scores(tmp_path)
    assert len(scores) == 3
    assert score_best_model(tmp_path) == pytest.approx(max(scores), abs=1e-3)
    assert max(scores) > scores[0] + 0.15


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("loss_sign", [-1, np.nan])
def test_trainer_worse_model_never_replaces_initial_one(tmp_path, loss_sign):
    make_trainer(tmp_path, LinearModel(loss_sign)).run()
    initial, *others = read_scores(tmp_path)
    assert not any(score >= initial for score in others)
    assert score_best_model(tmp_path) == pytest.approx(initial)


@pytest.mark.parametrize("last_iteration", [1, 12, 20, 39])
def test_trainer_resumes_exactly_between_validations(tmp_path, monkeypatch, last_iteration):
    make_trainer(tmp_path / "expected", expected := LinearModel()).run()
    monkeypatch.setattr(snapshots, "_SNAPSHOT_INTERVAL_SECONDS", 0)
    trainer = make_trainer(tmp_path, LinearModel())
    trainer.extend(lambda _: 1 / 0, trigger=(last_iteration, "iteration"), priority=-200)
    with pytest.raises(ZeroDivisionError):
        trainer.run(show_loop_exception_msg=False)
    trainer = make_trainer(tmp_path, actual := LinearModel())
    load_snapshot(tmp_path / "snapshot.npz", trainer)
    assert trainer.updater.iteration == last_iteration
    trainer.run()
    np.testing.assert_array_equal(actual.linear.W.array, expected.linear.W.array)
    logs = [json.loads((out / "log").read_text()) for out in (tmp_path, tmp_path / "expected")]
    for actual_entry, expected_entry in zip(*logs):
        assert actual_entry | {"elapsed_time": 0} == expected_entry | {"elapsed_time": 0}


def test_trainer_new_run_never_replaces_trained_model(tmp_path):
    make_trainer(tmp_path, LinearModel()).run()
    with pytest.raises(ValueError, match="holds a trained model"):
        make_trainer(tmp_path, LinearModel()).run()
    assert score_best_model(tmp_path) == pytest.approx(max(read_scores(tmp_path)))


def test_load_snapshot_pickled_array_raises(tmp_path):
    np.savez(tmp_path / "link.npz", W=np.array([[{}]]), b=np.zeros(1))
    with pytest.raises(ValueError, match="not a snapshot"):
        load_snapshot(tmp_path / "link.npz", L.Linear(1, 1))


@pytest.mark.parametrize(
    ("epoch", "expected_rate"),
    [(0, 3.5e-5), (5, 1.925e-4), (10, 3.5e-4), (39, 3.5e-4), (40, 3.5e-5), (70, 3.5e-6)],
)
def test_default_learning_rate_follows_strong_baseline(epoch, expected_rate):
    assert compute_learning_rate(Recipe(), epoch / 120) == pytest.approx(expected_rate)


def test_batches_differ_between_ranks_and_epochs_and_hold_p_identities():
    labels = np.arange(96, dtype=np.int32) // 4
    first, second = (
        AugmentedBatches(make_dataset(0), labels, Recipe(p=50), rank) for rank in (0, 1)
    )
    batches = [chainer.dataset.concat_examples(next(x)) for x in (first, first, second)]
    assert len({images.tobytes() for images, _ in batches}) == 3
    assert all(np.bincount(batch_labels).tolist() == [4] * 24 for _, batch_labels in batches)


@given(ids=st.lists(st.integers(-1, 12), max_size=60), fraction=st.floats(0, 1))
def test_hold_out_identities_partitions_labeled_images(ids, fraction):
    dataset = ReIDDataset(np.arange(len(ids)), np.array(ids, int), np.zeros(len(ids), int))
    if sum(ids.count(identity) > 1 for identity in range(13)) < 4:
        with pytest.raises(ValueError, match="needs 4 identities"):
            hold_out_identities(dataset, fraction)
        return
    training, validation = hold_out_identities(dataset, fraction)
    assert sorted([*training.paths, *validation.paths]) == np.flatnonzero(dataset.ids >= 0).tolist()
    assert not set(training.ids) & set(validation.ids)
    assert min(len(set(training.ids)), len(set(validation.ids))) >= 2
    assert np.unique(validation.ids, return_counts=True)[1].min() >= 2
    assert validation.cams is None  # one camera would leave no match


@pytest.mark.parametrize(
    "settings",
    [
        {"backbone": "vgg16"},
        {"iterations": 0},
        {"p": 1},
        {"k": 2.5},
        {"learning_rate": float("nan")},
        {"size": 256},
        {"size": (256, 128_000)},
    ],
)
def test_recipe_invalid_setting_raises(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        Recipe(**settings)
