"""Preprocessing and augmentation of images, without Chainer.

An image is a float array, (C, H, W), with values in [0, 1], as :class:`ReIDDataset` returns it. A
random transform draws only from the generator that it is given, and never modifies its input.
"""

from chainer_reid.transforms.erasing import random_erasing
from chainer_reid.transforms.geometry import random_affine, random_crop, random_flip
from chainer_reid.transforms.normalization import normalize

__all__ = ["normalize", "random_affine", "random_crop", "random_erasing", "random_flip"]
