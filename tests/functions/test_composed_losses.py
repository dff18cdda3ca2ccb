"""What every composed loss and every head with class vectors has in common."""

import chainer
import chainer.functions as F
import numpy as np
import pytest
from chainer.utils.type_check import InvalidType
from hypothesis import given, settings, strategies as st

from chainer_reid._core.arrays import to_host
from chainer_reid.functions.detached import compute_detached
from chainer_reid.functions.type_checks import convert_dtype
from tests.functions.gradients import check_gradients
from tests.functions.losses import CLASS_COUNT, LOSSES, make_batch
from tests.functions.original import assert_close

CLASSIFIERS = [
    loss for loss in LOSSES.values() if loss.is_link or loss.name == "smoothed_cross_entropy"
]


@pytest.fixture(params=LOSSES, scope="module")
def loss(request):
    return LOSSES[request.param]


@settings(max_examples=max(settings.default.max_examples // 4, 10))
@given(seed=st.integers(0, 10**6), sample_count=st.integers(1, 24), is_custom=st.booleans())
def test_loss_random_batch_equals_reference(real_xp, loss, seed, sample_count, is_custom):
    batch, options = make_batch(seed, sample_count), loss.custom_options if is_custom else {}
    y = loss.compute(*map(real_xp.asarray, batch), **options)
    assert y.dtype == np.float32
    assert_close(y, loss.compute_expected(*batch, **options), 1e-4)


@pytest.mark.parametrize("is_custom", [False, True])
def test_loss_gradients_equal_numerical_to_second_order(real_xp, loss, is_custom, monkeypatch):
    x, t, W = make_batch(1, dtype=np.float64)
    options, t = loss.custom_options if is_custom else {}, real_xp.asarray(t)
    if loss.name == "circle_loss":
        hold_circle_weights(monkeypatch)

    def compute_loss(x, W=W):
        return loss.compute(x, t, W, **options)

    check_gradients(compute_loss, (x, W)[: 1 + loss.is_link], real_xp)


def hold_circle_weights(monkeypatch):
    """Reuse the first call's weights: they are constants in the gradient, so also in its check."""
    weights = []

    def compute_once(*arguments):
        weights[:] = weights or compute_detached(*arguments)
        return weights

    monkeypatch.setattr("chainer_reid.functions.loss.circle_loss.compute_detached", compute_once)


def test_circle_loss_gradient_equals_reference_with_constant_weights():
    loss, (x, t, W) = LOSSES["circle_loss"], make_batch(2, dtype=np.float64)
    step = 1e-6 * np.random.default_rng(0).normal(size=x.shape)
    after, before = (
        loss.compute_expected(x + change, t, W, weighting_x=x[t != -1]) for change in (step, -step)
    )
    gradient = loss.compute_with_gradients(x, t, W)[1]
    assert (gradient * step).sum() == pytest.approx((after - before) / 2, rel=1e-6)


def test_smoothed_cross_entropy_extreme_logits_give_exact_loss(real_xp):
    loss, t = LOSSES["smoothed_cross_entropy"], real_xp.zeros(1, np.int32)
    logits = real_xp.asarray(np.float32([[1e4, 1e4, -np.inf]]))
    value, gradient = loss.compute_with_gradients(logits, t, None, smoothing=0)
    assert_close(value, np.log(2))
    assert_close(gradient, [[-0.5, 0.5, 0]])


def test_loss_float16_equals_float32_of_the_same_values(real_xp, loss):
    x, t, W = map(real_xp.asarray, make_batch(3, dtype=np.float16))
    expected = loss.compute_with_gradients(x.astype(np.float32), t, W.astype(np.float32))
    for parameter in W, W.astype(np.float32):
        actual = loss.compute_with_gradients(x, t, parameter)
        for value, reference, like in zip(actual, expected, (x, x, parameter)):
            assert value.dtype == like.dtype
            assert_close(value, to_host(reference), 3e-2 if "Face" in loss.name else 1e-3)


def make_degenerate_batches():
    x, _, W = make_batch(4, CLASS_COUNT)
    W[:2] = np.eye(2, W.shape[1])
    distinct = np.arange(CLASS_COUNT, dtype=np.int32)
    paired = distinct // 2
    return {
        "one sample": (x[:1], distinct[:1], W),
        "one class": (x, 0 * distinct, W),
        "all distinct": (x, distinct, W),
        "all ignored": (x, 0 * distinct - 1, W),
        "one included": (x, np.int32([-1, -1, 2, -1, -1, -1]), W),
        "duplicates": (x[[0] * len(x)], paired, W),
        "some zero rows": (x * (distinct % 3 > 0)[:, None], paired, W),
        "all zero": (0 * x, paired, 0 * W),
        "cosine 1": (2 * W[paired], paired, W),
        "cosine -1": (-W[paired], paired, W),
        "opposite positives": (W[paired] * np.float32([[1], [-1]] * 3), paired, W),
    }


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("case", make_degenerate_batches())
def test_loss_degenerate_batch_equals_reference_with_finite_gradients(real_xp, loss, case, dtype):
    x, t, W = make_degenerate_batches()[case]
    x, W = x.astype(dtype), W.astype(dtype)
    xs = [chainer.Variable(real_xp.asarray(array)) for array in (x, W)]
    y = loss.compute(xs[0], real_xp.asarray(t), xs[1])
    assert_close(y, loss.compute_expected(x, t, W), 3e-2 if dtype == np.float16 else 1e-4)
    xs = xs[: 1 + loss.is_link]
    first = chainer.grad([y], xs, enable_double_backprop=True)
    second = chainer.grad([F.sum(gradient) for gradient in first], xs)
    assert all(real_xp.isfinite(gradient.array).all() for gradient in (*first, *second))


@pytest.mark.parametrize(
    ("ignore_label", "dtype"), [(-1, np.int8), (2, np.uint8), (255, np.uint8), (99, np.int64)]
)
def test_loss_ignore_label_equals_removing_samples(real_xp, loss, ignore_label, dtype):
    x, t, W = make_batch(3, 20)
    t = np.where(t == -1, ignore_label, t).astype(dtype)
    is_included = t != ignore_label
    actual = loss.compute_with_gradients(
        *map(real_xp.asarray, (x, t, W)), ignore_label=ignore_label
    )
    expected = loss.compute_with_gradients(x[is_included], t[is_included], W, ignore_label=None)
    gradient = np.zeros_like(x)
    gradient[is_included] = expected[1]
    for value, reference in zip(actual, [expected[0], gradient, *expected[2:]]):
        assert_close(value, reference, 1e-4)


def test_loss_pooled_features_equal_matrix(loss):
    x, t, W = make_batch(0)
    assert loss.compute(x[:, :, None, None], t, W).item() == loss.compute(x, t, W).item()


class StaticModel(chainer.Chain):
    def __init__(self, loss, dtype):
        super().__init__()
        self.loss, self.dtype = loss, dtype
        with self.init_scope():
            self.projection = chainer.Parameter(make_batch(0)[2])
            self.W = chainer.Parameter(make_batch(1)[2])

    def run_dynamic(self, x, t):
        h = convert_dtype(F.matmul(x, self.projection), self.dtype)
        return self.loss.compute(h, t, self.W)

    @chainer.static_graph
    def run_static(self, x, t):
        return self.run_dynamic(x, t)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_loss_static_graph_changing_batches_equal_dynamic(real_xp, loss, dtype):
    dynamic, static = (
        StaticModel(loss, dtype).to_device(-1 if real_xp is np else 0) for _ in range(2)
    )
    for seed in range(8):
        x, t, _ = make_batch(seed)
        x, t = real_xp.asarray(x), real_xp.asarray(np.full_like(t, -1) if seed == 4 else t)
        values = [run(x, t) for run in (dynamic.run_dynamic, static.run_static)]
        for model, value in zip((dynamic, static), values):
            model.cleargrads()
            value.backward()
        assert values[1].item() == pytest.approx(values[0].item(), rel=1e-5)
        for name in ["projection", "W"][: 1 + loss.is_link]:
            expected, actual = dynamic[name], static[name]
            assert_close(actual.grad, to_host(expected.grad))
            expected.array -= 0.1 * real_xp.tanh(expected.grad)
            actual.array[...] = expected.array


@pytest.mark.parametrize("label", [-2, CLASS_COUNT, 2**32])
@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=lambda loss: loss.name)
def test_classifier_label_out_of_range_raises_on_cpu_and_is_nan_on_gpu(real_xp, classifier, label):
    x, t, W = make_batch(0)
    t = t.astype(np.int64)
    t[3] = label
    if real_xp is np:
        with pytest.raises(ValueError, match=rf"\[0, {CLASS_COUNT}\) .* sample 3 is {label}"):
            classifier.compute(x, t, W)
    else:
        assert np.isnan(classifier.compute(*map(real_xp.asarray, (x, t, W))).item())


def test_loss_invalid_input_raises(loss):
    x, t, W = make_batch(0)
    for features, labels in [
        (x, t[1:]),
        (x, t[:, None]),
        (x, t.astype(np.float32)),
        (x.astype(np.int32), t),
        (x[:, 0], t),
        (x[:0], t[:0]),
        *[(x[:, :1], t)] * loss.is_link,
    ]:
        with pytest.raises(InvalidType, match=r"\b(features|logits|labels|h|t)\."):
            loss.compute(features, labels, W)
    with pytest.raises(ValueError, match="ignore_label must be an integer"):
        loss.compute(x, t, W, ignore_label="junk")


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [(name, option, np.nan) for name, loss in LOSSES.items() for option in loss.custom_options]
    + [
        ("smoothed_cross_entropy", "smoothing", 1.5),
        ("multi_similarity_loss", "beta", 0),
        ("circle_loss", "gamma", np.inf),
        ("supervised_contrastive_loss", "temperature", 0),
        ("ArcFace", "margin", 28.6),
        ("CosFace", "margin", -0.1),
    ],
)
def test_loss_option_out_of_range_raises(name, option, value):
    with pytest.raises(ValueError, match=f"{option} must be finite.* not {value}"):
        LOSSES[name].compute(*make_batch(0), **{option: value})


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*allow_synchronize:DeprecationWarning")
def test_loss_on_gpu_does_not_synchronize(gpu_xp, loss):
    batch = make_batch(0)
    device_batch = list(map(gpu_xp.asarray, batch))
    with pytest.importorskip("cupyx").allow_synchronize(False):
        actual = loss.compute_with_gradients(*device_batch)
    for value, expected in zip(actual, loss.compute_with_gradients(*batch)):
        assert_close(value, expected, 1e-4)
