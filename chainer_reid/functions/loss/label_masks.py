"""Masks and weights from the labels of a batch. None of them synchronizes with a GPU."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from chainer_reid._core.arrays import Array, get_array_module


def find_included(labels: Array, ignore_label: int | None) -> Array:
    """Return (N,) booleans: whether each label differs from ``ignore_label``."""
    if ignore_label is None:
        return get_array_module(labels).ones(len(labels), bool)
    return labels.astype(np.int64, copy=False) != ignore_label  # an unsigned dtype cannot hold -1


def encode_classes(
    labels: Array, class_count: int, ignore_label: int | None, dtype: DTypeLike
) -> tuple[Array, Array]:
    """Return (N,) int32 class indices, and (N,) indicators. Both are 0 for an ignored sample.

    A label out of range raises on the CPU. On a GPU, where raising would need a synchronization,
    its indicator is NaN.
    """
    xp, is_included = get_array_module(labels), find_included(labels, ignore_label)
    indices = labels.astype(np.int64) * is_included
    is_valid = (indices >= 0) & (indices < class_count)
    if xp is np and not is_valid.all():
        index = int(is_valid.argmin())
        raise ValueError(
            f"labels must be class indices in [0, {class_count}) or ignore_label "
            f"({ignore_label}), but the label of sample {index} is {labels[index]}"
        )
    indicators = xp.where(is_valid, is_included.astype(dtype), np.nan).astype(dtype, copy=False)
    return (indices * is_valid).astype(np.int32), indicators


def encode_one_hot(class_indices: Array, values: Array, class_count: int) -> Array:
    """Return (N, class_count) zeros, with each sample's value in the column of its class."""
    xp = get_array_module(values)
    one_hot = xp.zeros((len(values), class_count), values.dtype)
    one_hot[xp.arange(len(values)), class_indices] = values
    return one_hot


def compute_mean_weights(is_counted: Array, dtype: DTypeLike) -> Array:
    """Return the weights of a mean over the entries that are 1. Without any, all weights are 0."""
    count = get_array_module(is_counted).maximum(is_counted.sum(), 1)
    return (is_counted / count).astype(dtype)


def find_pairs(labels: Array, ignore_label: int | None) -> tuple[Array, Array]:
    """Return (N, N) booleans for the positive pairs, without the diagonal, and the negative."""
    is_included = find_included(labels, ignore_label)
    is_pair = is_included[:, None] & is_included
    is_negative = is_pair & (labels[:, None] != labels)
    is_positive = is_pair & ~is_negative & ~get_array_module(labels).eye(len(labels), dtype=bool)
    return is_positive, is_negative
