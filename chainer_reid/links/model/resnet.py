from __future__ import annotations

import os
from pathlib import Path

import chainer
import chainer.functions as F
import chainer.links as L

from chainer_reid._core.arrays import ArrayLike
from chainer_reid.io.formats.safetensors import parse_safetensors
from chainer_reid.links.model.layers import apply_layer, apply_pooling, create_layer, shrink_filters
from chainer_reid.links.model.weights import load_pretrained_weights

_BLOCK_COUNTS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
_MIN_BOTTLENECK_DEPTH = 50


def infer_depth(path: Path) -> int:
    """Return the depth of the ResNet in a safetensors file."""
    keys = parse_safetensors(path).keys()
    for depth, block_counts in reversed(_BLOCK_COUNTS.items()):
        last_layer = "conv3" if depth >= _MIN_BOTTLENECK_DEPTH else "conv2"
        if f"layer3.{block_counts[2] - 1}.{last_layer}.weight" in keys:
            return depth
    raise ValueError(f"{path} holds no ResNet with the tensor names of timm and torchvision")


class _ResidualBlock(chainer.Chain):
    """A basic or a bottleneck block. Its children are named as in PyTorch's checkpoints."""

    def __init__(self, in_channels: int, width: int, stride: int, is_bottleneck: bool) -> None:
        super().__init__()
        self.out_channels = 4 * width if is_bottleneck else width
        if is_bottleneck:
            shapes = [
                (in_channels, width, 1, 1),
                (width, width, 3, stride),
                (width, 4 * width, 1, 1),
            ]
        else:
            shapes = [(in_channels, width, 3, stride), (width, width, 3, 1)]
        self._layer_count = len(shapes)
        for number, shape in enumerate(shapes, 1):
            for name, link in zip(("conv", "bn"), create_layer(*shape)):
                self.add_link(f"{name}{number}", link)
        if in_channels != self.out_channels or stride != 1:
            projection = create_layer(in_channels, self.out_channels, 1, stride)
            self.add_link("downsample", chainer.ChainList(*projection))

    def forward(self, x: chainer.Variable) -> chainer.Variable:
        residual = x
        if hasattr(self, "downsample"):
            residual = apply_layer(x, self.downsample[0], self.downsample[1], has_relu=False)
        for number in range(1, self._layer_count + 1):
            is_last = number == self._layer_count
            x = apply_layer(
                x, self[f"conv{number}"], self[f"bn{number}"], residual if is_last else None
            )
        return x


class ResNet(chainer.Chain):
    """A residual network without its classifier, which loads timm's and torchvision's weights.

    The architecture is that of He et al., "Deep Residual Learning for Image Recognition" (CVPR
    2016), with a bottleneck's stride in its 3 x 3 convolution, as in torchvision. A last stride of
    1 doubles the final resolution, and is the usual choice for re-identification.

    On the CPU it uses :func:`get_num_threads` threads. It is fastest in test mode under
    ``chainer.no_backprop_mode``, where each layer is one pass over its output.

    Args:
        depth: 18, 34, 50 or 101.
        last_stride: The stride of the last stage, 1 or 2. ImageNet's classifiers use 2.
        pretrained: A model on the Hugging Face Hub, such as ``'timm/resnet50.a1_in1k'`` or
            torchvision's ``'timm/resnet50.tv_in1k'``; a ``.safetensors`` file, or a directory with
            ``model.safetensors``; or None for random weights. The classifier's tensors are skipped.

    Attributes:
        out_size: The number of features: 512 for depths 18 and 34, and otherwise 2,048.

    Raises:
        ValueError: If ``depth`` or ``last_stride`` has another value, or if a tensor of the
            backbone is missing, unexpected or of another shape.
        OSError: If the weights cannot be downloaded or opened.

    >>> import numpy as np
    >>> ResNet(18)(np.zeros((2, 3, 64, 32), np.float32)).shape
    (2, 512)
    """

    def __init__(
        self,
        depth: int = 50,
        last_stride: int = 1,
        pretrained: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        if depth not in _BLOCK_COUNTS:
            raise ValueError(f"depth must be 18, 34, 50 or 101, not {depth!r}")
        if last_stride not in (1, 2):
            raise ValueError(f"last_stride must be 1 or 2, not {last_stride!r}")
        self.out_size = 64
        with self.init_scope():
            self.conv1, self.bn1 = create_layer(3, self.out_size, 7, stride=2)
        for index, stride in enumerate((1, 2, 2, last_stride)):
            stage = chainer.ChainList()
            for block_stride in [stride] + [1] * (_BLOCK_COUNTS[depth][index] - 1):
                is_bottleneck = depth >= _MIN_BOTTLENECK_DEPTH
                stage.append(
                    _ResidualBlock(self.out_size, 64 << index, block_stride, is_bottleneck)
                )
                self.out_size = stage[-1].out_channels
            self.add_link(f"layer{index + 1}", stage)
        if pretrained is not None:
            load_pretrained_weights(self, pretrained, f"ResNet-{depth}")

    def rescale_filters(self) -> None:
        """Prepare pretrained weights for the usual learning rates, without changing the output.

        Before batch normalization, a filter's scale only divides its effective learning rate.
        timm's ``a1`` filters are ten times as large as torchvision's, and barely change at the
        rates of the literature. This scales larger filters down to the size of He's initializer.
        Call it before the model moves to a GPU.
        """
        for link in self.links():
            children = list(link.children())
            convolutions = [x for x in children if isinstance(x, L.Convolution2D)]
            normalizations = [x for x in children if isinstance(x, L.BatchNormalization)]
            for convolution, normalization in zip(convolutions, normalizations):
                shrink_filters(convolution, normalization)

    def forward(self, x: ArrayLike) -> chainer.Variable:
        """Compute the features.

        Args:
            x: RGB images, (N, 3, H, W), of the parameters' dtype. Pretrained weights expect those
                of :func:`chainer_reid.transforms.normalize`.

        Returns:
            The last stage's output, averaged over its pixels, (N, ``out_size``).

        Raises:
            ValueError: If ``x`` has another shape or dtype.
        """
        return F.mean(self.compute_feature_map(x), axis=(2, 3))

    def compute_feature_map(self, x: ArrayLike, stage: int = 4) -> chainer.Variable:
        """Compute a stage's output, for a pooling of your own.

        Args:
            x: As in :meth:`forward`.
            stage: 1 to 4. The stages are the children ``layer1`` to ``layer4``.

        Returns:
            (N, C, H', W'). The first stage has a quarter of the height and width.

        Raises:
            ValueError: If ``x`` has another shape or dtype, or ``stage`` is out of range.
        """
        if stage not in (1, 2, 3, 4):
            raise ValueError(f"stage must be 1, 2, 3 or 4, not {stage!r}")
        if x.ndim != 4 or x.shape[1] != 3 or not x.size or x.dtype != self.conv1.W.dtype:
            raise ValueError(
                f"x must be {self.conv1.W.dtype} images of shape (N, 3, H, W), but it is "
                f"{x.dtype} of shape {x.shape}"
            )
        h = apply_pooling(apply_layer(chainer.as_variable(x), self.conv1, self.bn1))
        for number in range(1, stage + 1):
            for block in self[f"layer{number}"]:
                h = block(h)
        return h
