"""The settings of a training run."""

from __future__ import annotations

import math
import numbers
import os
from dataclasses import dataclass

BACKBONES = ("resnet18", "resnet34", "resnet50", "resnet101")
SCHEDULES = ("step", "cosine")
#: Far above the 384 x 384 of large re-ID models. A mistyped size would exhaust the memory.
MAX_IMAGE_SIDE = 2048

#: Each numeric setting's type, minimum and maximum.
_RANGES = {
    "last_stride": (int, 1, 2),
    "iterations": (int, 1, math.inf),
    "validation_interval": (int, 1, math.inf),
    "validation_fraction": (float, 0, 1),
    "p": (int, 2, math.inf),
    "k": (int, 1, math.inf),
    "learning_rate": (float, 0, 1),
    "warmup": (float, 0, 1),
    "weight_decay": (float, 0, 1),
    "flip": (float, 0, 1),
    "padding": (float, 0, 1),
    "warp": (float, 0, 1),
    "erasing": (float, 0, 1),
    "seed": (int, 0, 2**32 - 1),
}
_OPTIONAL_SETTINGS = ("iterations", "validation_interval")


def _validate_number(name: str, value: object, kind: type, minimum: float, maximum: float) -> float:
    is_valid = isinstance(value, numbers.Integral if kind is int else numbers.Real)
    if not (is_valid and minimum <= kind(value) <= maximum):
        limits = f"from {minimum} to {maximum}" if maximum < math.inf else f"of at least {minimum}"
        description = "an integer" if kind is int else "a number"
        raise ValueError(f"{name} must be {description} {limits}, not {value!r}")
    return kind(value)


def validate_size(size: object) -> tuple[int, int]:
    """Return an image size as a tuple of two integers."""
    if not isinstance(size, (tuple, list)) or len(size) != 2:
        raise ValueError(f"size must be (height, width), not {size!r}")
    height, width = (_validate_number("each side of size", x, int, 1, MAX_IMAGE_SIDE) for x in size)
    return int(height), int(width)


@dataclass(frozen=True)
class Recipe:
    """The settings of a training run.

    The defaults are the strong baseline of Luo et al., "Bag of Tricks and a Strong Baseline for
    Deep Person Re-identification" (CVPR Workshops 2019), without its center loss. The triplet loss
    takes unit vectors.

    Args:
        backbone: ``'resnet18'``, ``'resnet34'``, ``'resnet50'`` or ``'resnet101'``.
        pretrained: The backbone's initial weights, as for :class:`ResNet`. ``'imagenet'`` is
            ``timm/BACKBONE.a1_in1k``, and None gives random weights.
        last_stride: The stride of the backbone's last stage, 1 or 2.
        size: The (height, width) that images are resized to.
        iterations: The number of updates. None is 120 epochs.
        validation_interval: The iterations between validations. None is a twentieth of the run,
            and at least 10.
        validation_fraction: The fraction of the identities to hold out.
        p: The identities per batch. With fewer training identities, a batch has all of them.
        k: The images per identity in a batch.
        learning_rate: Adam's highest learning rate.
        schedule: ``'step'`` divides the rate by 10 after 1/3 and after 7/12 of the run.
            ``'cosine'`` lowers it smoothly to 0.
        warmup: The fraction of the run in which the rate's factor rises linearly from 0.1 to 1.
        weight_decay: The coefficient of the L2 penalty.
        flip: The probability of a horizontal reflection.
        padding: The largest random translation, as a fraction of the height.
        warp: The strength of :func:`~chainer_reid.transforms.random_affine`. 0 omits it.
        erasing: The probability of random erasing.
        seed: The seed of the split, the new weights, the batches and the augmentation.

    Raises:
        ValueError: If a setting is out of range.

    >>> Recipe(backbone="resnet18", size=(128, 128)).p
    16
    """

    backbone: str = "resnet50"
    pretrained: str | None = "imagenet"
    last_stride: int = 1
    size: tuple[int, int] = (256, 128)
    iterations: int | None = None
    validation_interval: int | None = None
    validation_fraction: float = 0.1
    p: int = 16
    k: int = 4
    learning_rate: float = 3.5e-4
    schedule: str = "step"
    warmup: float = 1 / 12
    weight_decay: float = 5e-4
    flip: float = 0.5
    padding: float = 0.04
    warp: float = 0.0
    erasing: float = 0.5
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in ("backbone", BACKBONES), ("schedule", SCHEDULES):
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        # Plain Python values can be saved as JSON, and compare equal after loading.
        for name, limits in _RANGES.items():
            if (value := getattr(self, name)) is not None or name not in _OPTIONAL_SETTINGS:
                object.__setattr__(self, name, _validate_number(name, value, *limits))
        object.__setattr__(self, "size", validate_size(self.size))
        if self.pretrained is not None:
            object.__setattr__(self, "pretrained", os.fspath(self.pretrained))
