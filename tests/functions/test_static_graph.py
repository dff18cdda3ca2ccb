"""Under ``chainer.static_graph``, a function equals its dynamic form or raises at once."""

import chainer
import chainer.functions as F
import numpy as np
import pytest

import chainer_reid
from chainer_reid import (
    CosineSoftmax,
    HuberLoss,
    batch_hard_triplet_loss,
    cmc,
    cosine_distance,
    huber_loss,
    magnet_loss,
    mean_average_precision,
    pdist,
    recognition_rate_at_k,
    softmargin_triplet_loss,
)


class Model(chainer.Chain):
    def __init__(self, compute_outputs):
        super().__init__()
        random = np.random.default_rng(0)
        self.compute_outputs, self.huber = compute_outputs, HuberLoss(0.5)
        with self.init_scope():
            self.W = chainer.Parameter(random.normal(size=(4, 5)).astype(np.float32))
            self.head = CosineSoftmax(4, 6, random.normal(size=(6, 4)).astype(np.float32))

    def run_dynamic(self, x, t):
        return self.compute_outputs(self, F.matmul(x, self.W, transb=True), t)

    @chainer.static_graph
    def run_static(self, x, t):
        return self.run_dynamic(x, t)


def iterate_batches():
    """Yield batches of one shape, whose classes and ignored samples change."""
    random = np.random.default_rng(1)
    for class_count in 3, 6, 2, 5, 1, 4:
        labels = random.integers(-1, class_count, 12).astype(np.int32)
        yield random.normal(size=(12, 5)).astype(np.float32), labels


def sum_outputs(outputs):
    return sum(F.sum(F.sin(y)) for y in (outputs if isinstance(outputs, tuple) else [outputs]))


DIFFERENTIABLE = {
    "pdist": lambda model, h, t: pdist(h),
    "pdist of two sets": lambda model, h, t: pdist(h, F.tanh(h)),
    "pdist of one set twice": lambda model, h, t: pdist(h, h),
    "cosine_distance": lambda model, h, t: cosine_distance(h),
    "cosine_distance of two sets": lambda model, h, t: cosine_distance(h, F.exp(h)),
    "softmargin": lambda model, h, t: softmargin_triplet_loss(h, t),
    "batch hard": lambda model, h, t: batch_hard_triplet_loss(h, t),
    "pooled": lambda model, h, t: batch_hard_triplet_loss(h[:, :, None, None], t),
    "magnet": lambda model, h, t: magnet_loss(h, t)[0],
    "magnet outputs": lambda model, h, t: magnet_loss(h, t),
    "magnet with ignore_label": lambda model, h, t: magnet_loss(h, t, ignore_label=-1)[::2],
    "magnet with constant classes": lambda model, h, t: sum_outputs(magnet_loss(h, t, 1, range(6))),
    "magnet with input classes": lambda model, h, t: sum_outputs(magnet_loss(h, t, 1, t)),
    "huber_loss": lambda model, h, t: huber_loss(h, F.tanh(h), 0.5),
    "HuberLoss twice": lambda model, h, t: model.huber(h, F.tanh(h)) + model.huber(h, F.sin(h)),
    "CosineSoftmax": lambda model, h, t: model.head(h),
    "CosineSoftmax and cross-entropy": lambda model, h, t: F.softmax_cross_entropy(
        model.head(h), t, reduce="no", cache_score=False
    ),
}
METRICS = {
    "cmc": lambda model, h, t: cmc(h, t, k=3),
    "mAP": lambda model, h, t: mean_average_precision(h, t, measure=cosine_distance),
    "mAP by a measure": lambda model, h, t: mean_average_precision(
        h, t, measure=lambda a, b: -F.matmul(a, b, transb=True)
    ),
    "rate": lambda model, h, t: recognition_rate_at_k(h[:4], t[:4], h[4:], t[4:], 2),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_static_graph_changing_batches_give_dynamic_loss_and_gradients(name):
    dynamic, static = (Model(DIFFERENTIABLE[name]) for _ in range(2))
    for x, t in iterate_batches():
        losses = [sum_outputs(run(x, t)) for run in (dynamic.run_dynamic, static.run_static)]
        for model, loss in zip((dynamic, static), losses):
            model.cleargrads()
            loss.backward()
        assert losses[1].item() == pytest.approx(losses[0].item(), rel=1e-5)
        for expected, actual in zip(dynamic.params(), static.params()):
            assert (actual.grad is None) == (expected.grad is None)
            if expected.grad is not None:
                np.testing.assert_allclose(actual.grad, expected.grad, rtol=1e-4, atol=1e-5)
                expected.array -= 0.01 * np.tanh(expected.grad)
                actual.array[...] = expected.array


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("name", METRICS)
def test_static_graph_changing_batches_give_dynamic_metric(name, is_training):
    model = Model(lambda model, h, t: (F.sum(h), METRICS[name](model, h, t)))
    for x, t in iterate_batches():
        with chainer.using_config("train", is_training):
            actual, expected = (run(x, t)[1] for run in (model.run_static, model.run_dynamic))
        model.schedule_manager.end_forward()  # as a backward pass does, so the graph is reused
        np.testing.assert_array_equal(actual.array, expected.array)


def compute_gradient_penalty(model, h, t):
    (gradient,) = chainer.grad([softmargin_triplet_loss(h, t)], [h], enable_double_backprop=True)
    return F.sum(gradient * gradient)


@pytest.mark.parametrize(
    ("compute_outputs", "remedy"),
    [
        (lambda model, h, t: F.mean(magnet_loss(h, t)[1]), "pass unique_labels"),
        (
            lambda model, h, t: chainer_reid.streaming_mean_cmc_at_k(h, t, h, t, 1)[1](),
            r"update\(\) .* move it out",
        ),
        (
            lambda model, h, t: chainer_reid.streaming_mean_average_precision(h, t, h, t)[0](),
            r"value\(\) .* move it out",
        ),
        (compute_gradient_penalty, "second derivative .* move it out"),
    ],
)
def test_static_graph_unreplayable_operation_raises_before_first_update(compute_outputs, remedy):
    with pytest.raises(RuntimeError, match=remedy):
        Model(compute_outputs).run_static(*next(iterate_batches())).backward()
