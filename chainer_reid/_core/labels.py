"""Conversion of users' ids and cameras to exact values, and their encoding as int64 codes."""

from __future__ import annotations

import numbers
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_reid._core.arrays import (
    ArrayLike,
    BoolArray,
    HostArray,
    IndexArray,
    import_array,
    to_host,
)
from chainer_reid._core.validation import check_unmasked

_NON_ASCII_SPACE = re.compile(r"(?![\x00-\x7f])\s")
_INVISIBLE_CHARACTER = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def _is_batch(value: object) -> bool:
    if isinstance(value, (list, tuple)):  # as a PyTorch loader collates strings
        return bool(value) and isinstance(value[0], str)
    return getattr(value, "ndim", 0) == 1


def as_labels(name: str, value: ArrayLike) -> HostArray:
    """Return a vector of strings, of int64, or of Python integers that are too large for it.

    Strings that differ only in Unicode form or in the kind of space become equal.
    """
    check_unmasked(name, value)
    if isinstance(value, (list, tuple)) and value and _is_batch(value[0]):
        batches = [as_labels(f"{name}[{index}]", batch) for index, batch in enumerate(value)]
        return concatenate_labels(name, batches, "in batch")
    value = to_host(import_array(value))
    # NumPy would round a list's large integers to floats, or turn its numbers into strings.
    if not isinstance(value, (list, tuple)):
        labels = np.asarray(value)
    elif len(value) and np.ndim(value[0]):
        labels = np.array(value, object)  # invalid, and perhaps ragged
    else:
        labels = np.fromiter(value, object, len(value))
    if labels.ndim != 1:
        hint = "; flatten it with .ravel()" if labels.size in labels.shape else ""
        raise ValueError(f"{name} must have shape (items,), but its shape is {labels.shape}{hint}")
    kind = labels.dtype.kind
    if kind == "U":
        return _normalize_strings(labels)
    if kind in "iub" and (labels.dtype != np.uint64 or labels.max(initial=0) < 2**63):
        return np.require(labels, np.int64, ["C", "W", "A"])
    if kind == "f" and np.isfinite(labels).all() and (labels == labels.round()).all():
        _check_float_is_exact(name, float(abs(labels).max(initial=0)), labels.dtype)
        return labels.astype(np.int64)
    return _convert_objects(name, labels.tolist())


def _normalize_strings(labels: HostArray) -> HostArray:
    if np.ascontiguousarray(labels).view(np.uint32).max(initial=0) < 128:
        return labels
    spellings, codes = np.unique(labels, return_inverse=True)
    normalized = [
        unicodedata.normalize("NFC", _NON_ASCII_SPACE.sub(" ", _INVISIBLE_CHARACTER.sub("", text)))
        for text in spellings.tolist()
    ]
    return np.array(normalized)[codes]


def _check_float_is_exact(name: str, value: float, dtype: np.dtype[Any]) -> None:
    if abs(value) >= 2 ** min(np.finfo(dtype).nmant + 1, 63):
        raise ValueError(
            f"{name} contains {value:.0f} as {dtype}, which cannot distinguish such large labels; "
            "store them as integers or strings"
        )


def _convert_objects(name: str, labels: list[Any]) -> HostArray:
    types = set(map(type, labels))
    if all(issubclass(label_type, numbers.Integral) for label_type in types):
        labels, types = list(map(int, labels)), {int}
    elif not types <= {int, str}:
        labels = [_convert_label(name, index, label) for index, label in enumerate(labels)]
        types = set(map(type, labels))
    if len(types) > 1:
        string, number = (next(x for x in labels if type(x) is kind) for kind in (str, int))
        raise ValueError(
            f"{name} mixes strings ({string!r}) and numbers ({number}); use one or the other"
        )
    if types == {str}:
        return _normalize_strings(np.array(labels))
    fits_int64 = min(labels, default=0) >= -(2**63) and max(labels, default=0) < 2**63
    return np.array(labels, np.int64 if fits_int64 else object)


def _convert_label(name: str, index: int, label: Any) -> int | str:
    dtype = np.dtype(float)
    if getattr(label, "shape", None) == ():
        label = np.asarray(to_host(import_array(label)))
        dtype, label = label.dtype, label.item()
    if isinstance(label, bytes):
        return label.decode(errors="surrogateescape")
    if isinstance(label, str):
        return str(label)
    if isinstance(label, float) and label.is_integer():
        _check_float_is_exact(name, label, dtype)
        return int(label)
    if isinstance(label, numbers.Integral):
        return int(label)
    raise ValueError(f"{name} must contain integers or strings, but entry {index} is {label!r}")


def has_string_dtype(labels: HostArray) -> bool:
    return labels.dtype.kind == "U"


def validate_ignore_label(label: object) -> int | str | None:
    """Return the option ``ignore_label`` as an integer, a normalized string or None."""
    try:
        return None if label is None else _convert_objects("ignore_label", [label]).tolist()[0]
    except ValueError:
        raise ValueError(
            f"ignore_label must be an integer, a string or None, not {label!r}"
        ) from None


def is_label(labels: HostArray, label: int | str | None) -> BoolArray:
    """Flag the entries that equal ``label``, where -1 and '-1' are the same."""
    label = validate_ignore_label(label)
    if label is None:
        return np.zeros(len(labels), bool)
    if has_string_dtype(labels):
        return labels == str(label)
    if isinstance(label, str) and not label.removeprefix("-").isdecimal():
        return np.zeros(len(labels), bool)
    return np.asarray(labels == int(label), bool)


def _concatenate_sets(sets: dict[str, HostArray]) -> HostArray:
    non_empty = {name: labels for name, labels in sets.items() if len(labels)}
    string_names = [name for name, labels in non_empty.items() if has_string_dtype(labels)]
    if 0 < len(string_names) < len(non_empty):
        string_name = string_names[0]
        number_name = next(name for name in non_empty if name not in string_names)
        raise ValueError(
            f"{string_name} contains strings ({str(sets[string_name][0])!r}) but {number_name} "
            f"contains numbers ({sets[number_name][0]}), so nothing would be equal; "
            "convert one of them"
        )
    return np.concatenate(list(non_empty.values()) or [np.empty(0, np.int64)])


def concatenate_labels(
    name: str, parts: Sequence[HostArray], location: str = "on rank"
) -> HostArray:
    """Join the MPI processes' shards, or the batches, of the argument ``name``."""
    return _concatenate_sets({f"{name} {location} {i}": labels for i, labels in enumerate(parts)})


def encode(**sets: HostArray) -> list[IndexArray]:
    """Return int64 codes that are equal, within and across ``sets``, exactly where labels are."""
    if all(labels.dtype == np.int64 for labels in sets.values()):
        return list(sets.values())
    codes = np.unique(_concatenate_sets(sets), return_inverse=True)[1]
    return np.split(codes.astype(np.int64), np.cumsum([len(x) for x in sets.values()])[:-1])
