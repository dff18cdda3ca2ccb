"""The base of the links that learn one vector for each class, and take labeled features."""

from __future__ import annotations

from functools import partial
from typing import Any

import chainer
from chainer.utils import type_check

from chainer_reid._core.arrays import ArrayLike
from chainer_reid._core.validation import validate_positive_integer
from chainer_reid.functions.detached import compute_detached
from chainer_reid.functions.distance.cosine_distance import cosine_distance
from chainer_reid.functions.loss.label_masks import encode_classes, encode_one_hot
from chainer_reid.functions.type_checks import convert_dtype, prepare_batch, validate_integer_label


class ClassVectors(chainer.Link):
    def __init__(
        self, in_size: int, class_count: int, initialW: Any, ignore_label: int | None
    ) -> None:
        super().__init__()
        in_size = validate_positive_integer("in_size", in_size)
        class_count = validate_positive_integer("class_count", class_count)
        self.ignore_label = validate_integer_label(ignore_label)
        with self.init_scope():
            initializer = chainer.initializers._get_initializer(initialW)
            self.W = chainer.Parameter(initializer, (class_count, in_size))

    def _prepare_inputs(self, h: ArrayLike, t: ArrayLike) -> tuple[chainer.Variable, ...]:
        """Return the features and ``W`` in one dtype of at least float32, then the labels.

        These are the class indices and the indicators of :func:`encode_classes`.
        """
        features = prepare_batch(h, t, ("h", "t"))
        (class_count, in_size), dtype = self.W.shape, features.dtype
        if features.shape[1] != in_size:
            raise type_check.InvalidType(
                "h.shape[1] == in_size", f"{features.shape[1]} != {in_size}"
            )
        encode_labels = partial(
            encode_classes, class_count=class_count, ignore_label=self.ignore_label, dtype=dtype
        )
        return features, convert_dtype(self.W, dtype), *compute_detached(encode_labels, t)

    def _compute_distances(self, h: ArrayLike, t: ArrayLike) -> tuple[chainer.Variable, ...]:
        """Return the cosine distances to ``W`` and the one-hot labels, both (N, class_count)."""
        features, W, *labels = self._prepare_inputs(h, t)
        class_count = len(W)
        (one_hot,) = compute_detached(
            lambda indices, values: (encode_one_hot(indices, values, class_count),), *labels
        )
        return cosine_distance(features, W), one_hot
