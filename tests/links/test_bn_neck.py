import chainer
import chainer.functions as F
import numpy as np
import pytest
from chainer.utils.type_check import InvalidType

from chainer_reid import BNNeck, smoothed_cross_entropy
from chainer_reid._core.arrays import to_host
from tests.functions.gradients import check_gradients
from tests.functions.losses import make_batch
from tests.functions.original import assert_close


def make_neck(xp=np):
    neck, W = BNNeck(6, 6), make_batch(0)[2]
    neck.classifier.W.array[...], neck.bn.gamma.array[...] = W, 1 + W[0] / 4
    return neck.to_device(-1 if xp is np else 0)


def test_bn_neck_has_no_shift_and_small_initial_weights():
    parameters = dict(BNNeck(200, 100).namedparams())
    assert parameters.keys() == {"/bn/gamma", "/classifier/W"}
    assert parameters["/classifier/W"].shape == (100, 200)
    assert parameters["/classifier/W"].array.std() == pytest.approx(0.001, rel=0.05)


def test_bn_neck_uses_batch_statistics_in_training_and_running_ones_after(real_xp):
    neck, x = make_neck(real_xp), (make_batch(1)[0] + 3) / 100  # a variance at which eps matters
    gamma, W = to_host(neck.bn.gamma.array), to_host(neck.classifier.W.array)
    expected = gamma * (x - x.mean(axis=0)) / np.sqrt(x.var(axis=0) + 1e-5)
    assert_close(neck(real_xp.asarray(x[:, :, None, None])), expected @ W.T, 1e-4)
    mean, variance = 0.1 * x.mean(axis=0), 0.9 + 0.1 * x.var(axis=0, ddof=1)
    with chainer.using_config("train", False):
        assert_close(neck.embed(real_xp.asarray(x)), gamma * (x - mean) / np.sqrt(variance + 1e-5))


def test_bn_neck_gradients_equal_numerical_to_second_order(real_xp):
    with chainer.using_config("dtype", np.float64):
        neck = make_neck(real_xp)

    def compute_logits(x, gamma, W):
        neck.bn.gamma, neck.classifier.W = gamma, W
        return neck(x)

    x, _, W = make_batch(1, dtype=np.float64)
    check_gradients(
        lambda *xs: compute_logits(*map(chainer.as_variable, xs)), (x, W[0], W), real_xp
    )


@pytest.mark.parametrize("dtype", [np.float16, chainer.mixed16, np.float32])
def test_bn_neck_float16_input_equals_float32(real_xp, dtype):
    x = 500.0 * make_batch(1, dtype=np.float16)[0]  # its variance overflows float16
    with chainer.using_config("dtype", dtype):
        neck, h = make_neck(real_xp), chainer.Variable(real_xp.asarray(x))
        y = neck(h)
    F.sum(y).backward()
    assert y.dtype == neck.embed(h).dtype == h.grad.dtype == np.float16
    assert_close(y, make_neck()(x.astype(np.float32)).array, 1e-2)


@pytest.mark.filterwarnings("ignore:A batch with no more than one sample")
@pytest.mark.parametrize("sample_count", [1, 4])
def test_bn_neck_constant_batch_gives_zero_logits_and_finite_gradient(real_xp, sample_count):
    h = chainer.Variable(real_xp.ones((sample_count, 6), np.float32))
    with chainer.using_config("use_cudnn", "never" if sample_count == 1 else "auto"):
        y = make_neck(real_xp)(h)
    smoothed_cross_entropy(y, real_xp.arange(sample_count)).backward()
    assert_close(y, np.zeros((sample_count, 6)), 1e-3)
    assert real_xp.isfinite(h.grad).all()


class Model(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.projection, self.neck = chainer.Parameter(make_batch(1)[2]), make_neck()

    def run_dynamic(self, x, t):
        return smoothed_cross_entropy(self.neck(F.matmul(x, self.projection)), t)

    @chainer.static_graph
    def run_static(self, x, t):
        return self.run_dynamic(x, t)


def test_bn_neck_static_graph_changing_batches_equal_dynamic(real_xp):
    dynamic, static = (Model().to_device(-1 if real_xp is np else 0) for _ in range(2))
    for seed in range(4):
        x, t, _ = map(real_xp.asarray, make_batch(seed))
        losses = [run(x, t) for run in (dynamic.run_dynamic, static.run_static)]
        for model, loss in zip((dynamic, static), losses):
            model.cleargrads()
            loss.backward()
        assert losses[1].item() == pytest.approx(losses[0].item(), rel=1e-5)
        for expected, actual in zip(dynamic.params(), static.params()):
            assert_close(actual.grad, to_host(expected.grad))


def test_bn_neck_invalid_argument_raises():
    with pytest.raises(ValueError, match="class_count must be an integer of at least 1"):
        BNNeck(4, 0)
    for h in np.ones((3, 5), np.float32), np.ones((3, 6), np.int32), np.ones((3, 6, 2, 2), "f"):
        with pytest.raises(InvalidType):
            make_neck().embed(h)
