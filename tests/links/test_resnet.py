import os
from unittest import mock

import chainer
import chainer.functions as F
import numpy as np
import pytest
from chainer import gradient_check
from hypothesis import given, settings, strategies as st
from safetensors.numpy import load_file, save_file

from chainer_reid import ResNet, load_model
from chainer_reid.links.model import convolution, layers
from chainer_reid.links.model.convolution import ChannelsLastConvolution
from chainer_reid.links.model.normalization import FusedBatchNormalization
from chainer_reid.links.model.pooling import ChannelsLastMaxPooling
from chainer_reid.links.model.weights import find_weights
from tests.links.checkpoints import make_checkpoint
from tests.links.torch_resnet import compute_torch_features

#: torchvision's published counts, without the classifier's.
PARAMETER_COUNTS = {18: 11_176_512, 34: 21_284_672, 50: 23_508_032, 101: 42_500_160}


def make_array(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def compute_features(model, x):
    with chainer.using_config("train", False), chainer.no_backprop_mode():
        return chainer.cuda.to_cpu(model(model.device.send(x)).array)


def compute_value_and_gradients(function, *arrays):
    inputs = list(map(chainer.Variable, arrays))
    y = function(*inputs)
    gradients = chainer.grad([y], inputs, [chainer.Variable(make_array(*y.shape))])
    return [y.array, *(gradient.array for gradient in gradients)]


@settings(max_examples=40)
@given(
    shape=st.tuples(*[st.integers(1, 4)] * 2, *[st.integers(1, 9)] * 2),
    size=st.sampled_from([1, 3, 7]),
    stride=st.integers(1, 2),
)
def test_convolution_and_pooling_equal_chainer(shape, size, stride):
    # Rounded values have tied maxima.
    x, weights = make_array(*shape).round(), make_array(2, shape[1], size, size)
    for node, inputs in (
        (ChannelsLastConvolution(stride), (x, weights)),
        (ChannelsLastMaxPooling(), (x,)),
    ):
        actual = compute_value_and_gradients(lambda *xs, node=node: node.apply(xs)[0], *inputs)
        expected = compute_value_and_gradients(
            lambda *xs, node=node: node.build_reference_graph(*xs)[0], *inputs
        )
        for actual_array, expected_array in zip(actual, expected):
            np.testing.assert_allclose(actual_array, expected_array, atol=1e-10)


@settings(max_examples=40)
@given(shape=st.tuples(*[st.integers(1, 5)] * 2, *[st.integers(4, 13)] * 2))
def test_winograd_convolution_equals_chainer(shape):
    inputs = make_array(*shape), make_array(3, shape[1], 3, 3)
    with mock.patch.object(convolution, "_MIN_WINOGRAD_PIXELS", 0):
        actual = compute_value_and_gradients(
            lambda *xs: ChannelsLastConvolution(1).apply(xs)[0], *inputs
        )
    expected = compute_value_and_gradients(lambda *xs: F.convolution_2d(*xs, pad=1), *inputs)
    for actual_array, expected_array in zip(actual, expected):
        np.testing.assert_allclose(actual_array, expected_array, atol=1e-9)


@pytest.mark.parametrize(("has_relu", "residual_count"), [(False, 0), (True, 0), (True, 1)])
def test_fused_batch_normalization_derivatives_are_correct(has_relu, residual_count):
    shapes = [(3, 2, 2, 3), (2,), (2,)] + [(3, 2, 2, 3)] * residual_count
    inputs = tuple(make_array(*shape, seed=seed) for seed, shape in enumerate(shapes))
    link, gy = chainer.links.BatchNormalization(2, dtype="d"), make_array(*shapes[0], seed=9)

    def apply_node(*xs):
        return FusedBatchNormalization(link, has_relu).apply(xs)[0]

    gradient_check.check_backward(apply_node, inputs, gy, eps=1e-6)
    gradient_check.check_double_backward(apply_node, inputs, gy, inputs, eps=1e-6)


def test_resnet_float16_trains():
    with chainer.using_config("dtype", np.float16):
        model = ResNet(18)
    F.sum(model(make_array(4, 3, 8, 8).astype("e"))).backward()
    assert model.conv1.W.grad.dtype == np.float16


def test_convolution_second_derivative_is_correct():
    inputs = make_array(2, 2, 4, 3), make_array(3, 2, 3, 3)
    gradient_check.check_double_backward(
        lambda *xs: ChannelsLastConvolution(2).apply(xs)[0], inputs, make_array(2, 3, 2, 2), inputs
    )


@pytest.mark.parametrize(("depth", "expected_count"), PARAMETER_COUNTS.items())
def test_resnet_parameter_count_is_published_one(depth, expected_count):
    assert ResNet(depth).count_params() == expected_count


def test_resnet_feature_maps_have_published_shapes():
    model, x = ResNet(50), make_array(1, 3, 64, 32).astype("f")
    shapes = [model.compute_feature_map(x, stage).shape[1:] for stage in range(1, 5)]
    assert shapes == [(256, 16, 8), (512, 8, 4), (1024, 4, 2), (2048, 4, 2)]


def test_resnet_rescale_filters_shrinks_weights_and_keeps_features(tmp_path):
    save_file(make_checkpoint(), tmp_path / "model.safetensors")
    model, x = ResNet(18, pretrained=tmp_path), make_array(2, 3, 32, 16).astype("f")
    model.layer2[0].conv2.W.array *= 10
    model.layer2[0].bn2.avg_var[0] = 0
    expected = compute_features(model, x)
    model.rescale_filters()
    assert model.layer2[0].conv2.W.array.std() == pytest.approx((2 / (9 * 128)) ** 0.5)
    np.testing.assert_allclose(compute_features(model, x), expected, atol=1e-4 * expected.max())


def test_resnet_cpu_path_equals_chainer_layers(monkeypatch, tmp_path):
    save_file(make_checkpoint(), tmp_path / "model.safetensors")
    x = make_array(3, 3, 33, 18)

    def compute_outputs():
        with chainer.using_config("dtype", np.float64):
            model = ResNet(18, pretrained=tmp_path)
        features = compute_features(model, x)
        F.sum(model(x) ** 2).backward()
        return [
            features,
            model.bn1.avg_mean,
            model.bn1.avg_var,
            *(parameter.grad for parameter in model.params()),
        ]

    actual = compute_outputs()
    monkeypatch.setattr(layers, "_has_cpu_path", lambda x: False)
    for actual_array, expected_array in zip(actual, compute_outputs()):
        np.testing.assert_allclose(actual_array, expected_array, 1e-6, 1e-8)


def test_resnet_static_graph_gives_same_gradients():
    class StaticModel(chainer.Chain):
        @chainer.static_graph
        def __call__(self, x):
            return self.backbone(x)

    model = ResNet(18)
    static_model = StaticModel(backbone=model.copy("copy"))
    for seed in range(3):
        for link in model, static_model:
            link.cleargrads()
            F.sum(link(make_array(4, 3, 32, 32, seed=seed).astype("f")) ** 2).backward()
        expected = model.conv1.W.grad
        actual = static_model.backbone.conv1.W.grad
        np.testing.assert_allclose(actual, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.gpu
def test_resnet_gpu_features_equal_cpu_features(gpu_xp):
    model, x = ResNet(50), make_array(2, 3, 64, 32).astype("f")
    expected = compute_features(model, x)
    actual = compute_features(model.to_device(0), x)
    np.testing.assert_allclose(actual, expected, atol=1e-2 * expected.max())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layer2.0.bn1.running_var": None}, r"1 missing tensors \(layer2.0.bn1.running_var\)"),
        ({"layer1.0.se.fc1.weight": np.zeros(1)}, r"1 unexpected tensors \(layer1.0.se.fc1"),
        ({"bn1.bias": np.zeros(1)}, r"bn1.bias has shape \(1,\), not \(64,\)"),
        ({"bn1.bias": np.full(64, np.nan)}, "NaN or an infinity in bn1.bias"),
    ],
)
def test_resnet_invalid_checkpoint_raises(tmp_path, changes, message):
    tensors = {key: x for key, x in (make_checkpoint() | changes).items() if x is not None}
    save_file(tensors, tmp_path / "weights.safetensors")
    with pytest.raises(ValueError, match=message):
        ResNet(18, pretrained=tmp_path / "weights.safetensors")


def test_resnet_invalid_argument_raises(tmp_path):
    with pytest.raises(ValueError, match="depth must be"):
        ResNet(152)
    with pytest.raises(ValueError, match=r"shape \(N, 3, H, W\)"):
        ResNet(18)(np.zeros((1, 32, 16, 3), np.float32))
    with pytest.raises(FileNotFoundError):
        ResNet(18, pretrained="weights/absent.safetensors")
    (tmp_path / "weights.pth").touch()
    with pytest.raises(ValueError, match=r"not a \.safetensors file"):
        ResNet(18, pretrained=tmp_path / "weights.pth")


@pytest.mark.skipif(not os.environ.get("CHAINER_REID_HUB"), reason="CHAINER_REID_HUB is not set")
@pytest.mark.parametrize("depth", [18, 50])
def test_resnet_hub_weights_give_torch_features(depth):
    torch = pytest.importorskip("torch")
    name, x = f"timm/resnet{depth}.a1_in1k", make_array(8, 3, 250, 128).astype("f")
    tensors = {key: torch.from_numpy(x) for key, x in load_file(find_weights(name)).items()}
    for last_stride, model in (1, load_model(name).backbone), (2, ResNet(depth, 2, name)):
        expected = compute_torch_features(tensors, torch.from_numpy(x), last_stride).numpy()
        np.testing.assert_allclose(compute_features(model, x), expected, rtol=0, atol=1e-4)
        with chainer.using_config("train", False):
            np.testing.assert_allclose(model(x).array, expected, rtol=0, atol=1e-4)
