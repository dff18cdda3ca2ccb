"""The layers of a ResNet: Chainer's own on a GPU, and faster equivalents on the CPU."""

from __future__ import annotations

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np

from chainer_reid.functions.static_graph import is_recording, record_batch_statistics
from chainer_reid.links.model.blocks import to_channels_first, to_channels_last
from chainer_reid.links.model.convolution import ChannelsLastConvolution, convolve
from chainer_reid.links.model.normalization import FusedBatchNormalization, finish_layer
from chainer_reid.links.model.pooling import ChannelsLastMaxPooling, apply_max_pooling


def create_layer(
    in_channels: int, out_channels: int, size: int, stride: int = 1
) -> tuple[L.Convolution2D, L.BatchNormalization]:
    """Return a convolution and its batch normalization, with PyTorch's constants."""
    initializer = chainer.initializers.HeNormal(fan_option="fan_out")
    convolution = L.Convolution2D(
        in_channels, out_channels, size, stride, size // 2, nobias=True, initialW=initializer
    )
    return convolution, L.BatchNormalization(out_channels, eps=1e-5)


def shrink_filters(convolution: L.Convolution2D, normalization: L.BatchNormalization) -> None:
    """Scale filters on the host down to their initializer's size, and keep the layer's output."""
    weights = convolution.W.array
    initial_deviation = (2 / weights[:, 0].size) ** 0.5
    scale = initial_deviation / max(float(weights.std()), initial_deviation)
    weights *= scale
    normalization.avg_mean *= scale
    normalization.avg_var *= scale**2
    normalization.avg_var += (scale**2 - 1) * normalization.eps


def _has_cpu_path(x: chainer.Variable) -> bool:
    return isinstance(x.array, np.ndarray)


def apply_layer(
    x: chainer.Variable,
    convolution: L.Convolution2D,
    normalization: L.BatchNormalization,
    residual: chainer.Variable | None = None,
    has_relu: bool = True,
) -> chainer.Variable:
    """Return ``relu(normalization(convolution(x)) + residual)``."""
    residuals = () if residual is None else (residual,)
    if not _has_cpu_path(x):
        h = convolution(x)
    elif not (chainer.config.train or chainer.config.enable_backprop or is_recording()):
        return _apply_test_mode_layer(x, convolution, normalization, residuals, has_relu)
    else:
        (h,) = ChannelsLastConvolution(convolution.stride[0]).apply((x, convolution.W))
        if chainer.config.train and h.dtype != np.float16:
            node = FusedBatchNormalization(normalization, has_relu)
            return node.apply((h, normalization.gamma, normalization.beta, *residuals))[0]
    h = normalization(h)
    record_batch_statistics(h)
    h = sum(residuals, h)
    return F.relu(h) if has_relu else h


def _apply_test_mode_layer(
    x: chainer.Variable,
    convolution: L.Convolution2D,
    normalization: L.BatchNormalization,
    residuals: tuple[chainer.Variable, ...],
    has_relu: bool,
) -> chainer.Variable:
    """In test mode, batch normalization is a scale and a bias, applied to each block in cache."""
    scale = normalization.gamma.array / np.sqrt(normalization.avg_var + normalization.eps)
    bias = normalization.beta.array - normalization.avg_mean * scale

    def finish_block(y: np.ndarray, block: slice) -> None:
        y *= scale
        finish_layer(y, bias, tuple(to_channels_last(r.array)[block] for r in residuals), has_relu)

    y = convolve(
        to_channels_last(x.array), convolution.W.array, convolution.stride[0], finish_block
    )
    return chainer.as_variable(to_channels_first(y))


def apply_pooling(x: chainer.Variable) -> chainer.Variable:
    """Return the maxima of 3 x 3 windows with stride 2."""
    return ChannelsLastMaxPooling().apply((x,))[0] if _has_cpu_path(x) else apply_max_pooling(x)
