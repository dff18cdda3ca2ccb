import chainer
import numpy as np
import pytest
from chainer import gradient_check

from chainer_reid import CosineSoftmax
from tests.functions.original import assert_close
from tests.strategies import make_clustered_split


@pytest.mark.parametrize("sizes", [(6, 4), (None, 4), (4,)])
def test_cosine_softmax_logits_are_scaled_cosines(real_xp, sizes):
    link = CosineSoftmax(*sizes).to_device(-1 if real_xp is np else 0)
    x = np.random.default_rng(0).normal(size=(5, 6)).astype(np.float32)
    y = link(real_xp.asarray(x))
    assert link.s.item() == 0
    rows = [
        a / np.linalg.norm(a, axis=1, keepdims=True)
        for a in (x, chainer.backends.cuda.to_cpu(link.W.array))
    ]
    assert_close(y, np.log(2) * rows[0] @ rows[1].T)


def test_cosine_softmax_gradients_equal_numerical():
    link, random = CosineSoftmax(6, 4), np.random.default_rng(0)
    x, gy = (random.normal(size=shape).astype(np.float32) for shape in [(5, 6), (5, 4)])
    gradient_check.check_backward(
        link, x, gy, (link.W, link.s), dtype=np.float64, atol=1e-3, rtol=1e-3
    )


def test_cosine_softmax_under_classifier_learns_clusters():
    x, t, _, _ = make_clustered_split(200, 0, id_count=5)
    model = chainer.links.Classifier(CosineSoftmax(32, 5))
    optimizer = chainer.optimizers.Adam(0.1).setup(model)
    for _ in range(40):
        optimizer.update(model, x, t.astype(np.int32))
    assert model.accuracy.item() > 0.95
    assert model.predictor.s.item() > 1
