"""The links' own behavior. ``tests/functions/test_composed_losses.py`` checks their formulas."""

import chainer
import numpy as np
import pytest

from chainer_reid import ArcFace, CenterLoss, CosFace, ProxyAnchor, smoothed_cross_entropy
from tests.functions.losses import compute_cosines, make_batch
from tests.functions.original import assert_close
from tests.strategies import make_clustered_split

LINK_CLASSES = [ArcFace, CenterLoss, CosFace, ProxyAnchor]


@pytest.mark.parametrize("link_class", LINK_CLASSES)
def test_link_trained_on_clusters_points_each_vector_at_its_class(link_class):
    x, t, _, _ = make_clustered_split(200, 0, id_count=5)
    link = link_class(32, 5, initialW=np.random.default_rng(0).normal(size=(5, 32)))
    optimizer = chainer.optimizers.Adam(0.1).setup(link)

    def compute_loss():
        y = link(x, t)
        return smoothed_cross_entropy(y, t, 0) if y.ndim else y

    for _ in range(60):
        optimizer.update(compute_loss)
    assert (compute_cosines(x, link.W.array).argmax(axis=1) == t).mean() > 0.95


@pytest.mark.parametrize("link_class", LINK_CLASSES)
def test_link_loaded_from_snapshot_gives_same_output(link_class, tmp_path):
    (x, t, _), saved, loaded = make_batch(0), link_class(6, 4), link_class(6, 4)
    chainer.serializers.save_npz(tmp_path / "link.npz", saved)
    chainer.serializers.load_npz(tmp_path / "link.npz", loaded)
    assert_close(loaded(x, t), saved(x, t).array, 0)


@pytest.mark.parametrize("link_class", [ArcFace, CosFace])
def test_margin_head_ignored_sample_gets_plain_cosines(link_class):
    x, t, W = make_batch(0)
    y = link_class(6, 6, scale=2, initialW=W)(x, np.full_like(t, -1))
    assert_close(y, 2 * compute_cosines(x, W))


def test_arc_face_target_logit_decreases_with_the_angle():
    angles = np.linspace(0, np.pi, 181)
    x = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    y = ArcFace(2, 2, initialW=np.eye(2))(x, np.zeros(len(x), np.int32))
    assert (np.diff(y.array[:, 0]) < 0).all()


@pytest.mark.parametrize("link_class", LINK_CLASSES)
def test_link_invalid_size_raises(link_class):
    with pytest.raises(ValueError, match="in_size must be an integer of at least 1, not None"):
        link_class(None, 3)
