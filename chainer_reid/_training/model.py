"""The network of the strong baseline, and its loss."""

from __future__ import annotations

import chainer
import chainer.functions as F
import numpy as np

from chainer_reid._core.arrays import Array
from chainer_reid._training.recipe import Recipe, validate_size
from chainer_reid.functions import batch_hard_triplet_loss, smoothed_cross_entropy
from chainer_reid.links import BNNeck, ResNet
from chainer_reid.transforms import normalize


class ReIDModel(chainer.Chain):
    """A backbone and a :class:`BNNeck`, with the loss of the strong baseline (Luo et al., 2019).

    It normalizes its input, so it takes the images of :class:`ReIDDataset` as they are. Its
    embeddings have unit length, so every metric ranks them as the cosine distance does.

    Args:
        backbone: A link from normalized images to features, with the attribute ``out_size``.
        class_count: The number of training identities.
        size: The (height, width) of the images that the model is meant for.

    Attributes:
        size: As given.

    Raises:
        ValueError: If ``class_count`` or ``size`` is invalid.

    >>> model = ReIDModel(ResNet(18), class_count=2, size=(32, 16))
    >>> images = np.random.default_rng(0).random((4, 3, 32, 16), np.float32)
    >>> model(images).shape, model.compute_loss(images, np.int32([0, 0, 1, 1])).shape
    ((4, 512), ())
    """

    def __init__(
        self, backbone: chainer.Link, class_count: int, size: tuple[int, int] = Recipe.size
    ) -> None:
        super().__init__()
        self.size = validate_size(size)
        with self.init_scope():
            self.backbone = backbone
            self.neck = BNNeck(backbone.out_size, class_count)

    def forward(self, images: Array) -> chainer.Variable:
        """Compute the embeddings.

        Args:
            images: RGB values in [0, 1], float32, (N, 3, H, W).

        Returns:
            Unit vectors, (N, ``backbone.out_size``).

        Raises:
            ValueError: If ``images`` has another shape or dtype.
        """
        return F.normalize(self.neck.embed(self._compute_features(images)), eps=1e-12)

    def compute_loss(self, images: Array, labels: Array) -> chainer.Variable:
        """Compute and report ``loss``: smoothed cross-entropy plus the batch-hard triplet loss.

        The triplet loss takes the backbone's features at unit length, with the margin 0.3.

        Args:
            images: RGB values in [0, 1], float32, (N, 3, H, W).
            labels: Class indices, (N,).

        Returns:
            A scalar.

        Raises:
            ValueError: If ``images`` has another shape or dtype, or a label is out of range.
        """
        features = self._compute_features(images)
        loss = smoothed_cross_entropy(self.neck(features), labels)
        # On raw features, this term would outweigh the other for hundreds of updates.
        loss += batch_hard_triplet_loss(F.normalize(features), labels)
        chainer.report({"loss": loss}, self)
        return loss

    def _compute_features(self, images: Array) -> chainer.Variable:
        return self.backbone(normalize(chainer.as_array(images)))


def build_model(recipe: Recipe, class_count: int) -> ReIDModel:
    """Create the model that a recipe describes. Its new weights depend only on the seed."""
    pretrained = recipe.pretrained
    if pretrained == "imagenet":
        pretrained = f"timm/{recipe.backbone}.a1_in1k"
    # Chainer's initializers draw from NumPy's global generator.
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(recipe.seed)  # noqa: NPY002
    try:
        depth = int(recipe.backbone.removeprefix("resnet"))
        return ReIDModel(ResNet(depth, recipe.last_stride, pretrained), class_count, recipe.size)
    finally:
        np.random.set_state(state)  # noqa: NPY002
