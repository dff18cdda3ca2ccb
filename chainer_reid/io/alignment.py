"""Putting two models' splits in the same order."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from chainer_reid.io.field_names import LABEL_KINDS
from chainer_reid.io.matching import NameMismatchError, match_names
from chainer_reid.io.split import Split


def align_split(split: Split, reference: Split) -> Split:
    """Return ``split`` in the order of ``reference``, by name where both have names.

    Raises:
        ValueError: If the two splits have different images or labels.
    """
    for axis, side in enumerate(["query", "gallery"]):
        names, reference_names = (getattr(x, f"{side}_names") for x in (split, reference))
        if names is None or reference_names is None or np.array_equal(names, reference_names):
            continue
        try:
            order = match_names(reference_names, names)
        except NameMismatchError as error:
            raise ValueError(
                f"the two models' {side}_names differ: {error}; compare them on one split, or "
                "pass --ignore-field with the name of that field"
            ) from None
        # Repeated names do not determine an order.
        if order is not None and len(set(order.tolist())) == len(names):
            split = _reorder_side(split, side, axis, order)
    for name in (f"{side}_{kind}" for kind in LABEL_KINDS for side in ("query", "gallery")):
        labels = getattr(reference, name), getattr(split, name)
        if not (name.endswith("names") or np.array_equal(*labels)):
            raise ValueError(
                f"the two models' {name} differ; compare them on one split, in one order"
            )
    return split


def _reorder_side(split: Split, side: str, axis: int, order: np.ndarray) -> Split:
    names = [side, *(f"{side}_{kind}" for kind in LABEL_KINDS)]
    changes: dict[str, Any] = {
        name: array[order] for name in names if (array := getattr(split, name)) is not None
    }
    if split.distances is not None:
        matrix = split.distances.take(order, axis)
        changes["distances"] = matrix.take(order, 1) if not split.has_gallery else matrix
    if split.image_keys is not None:
        changes["image_keys"] = tuple(
            keys[order] if index == axis else keys for index, keys in enumerate(split.image_keys)
        )
    return replace(split, **changes)
