"""Input handling that losses, distances and metrics share."""

from __future__ import annotations

import math
from collections.abc import Callable

import chainer
import chainer.functions as F
import numpy as np
from chainer.utils import type_check
from numpy.typing import DTypeLike

from chainer_reid._core.arrays import ArrayLike
from chainer_reid._core.labels import validate_ignore_label


def expect_labels(labels: type_check.TypeInfo, rows: type_check.TypeInfo) -> None:
    """Expect one integer, signed or not, for each of ``rows``."""
    if type_check.eval(labels.dtype.kind) != "u":
        type_check.expect(labels.dtype.kind == "i")
    type_check.expect(labels.ndim == 1)
    type_check.expect(labels.shape[0] == rows.shape[0])


def squeeze_pooled(features: ArrayLike) -> ArrayLike:
    """Return pooled features, (N, C, 1, 1), as (N, C), and anything else as it is."""
    shape = getattr(features, "shape", ())
    return F.reshape(features, shape[:2]) if set(shape[2:]) == {1} else features


def validate_integer_label(ignore_label: object) -> int | None:
    label = validate_ignore_label(ignore_label)
    if isinstance(label, str):
        raise ValueError(f"ignore_label must be an integer or None, not {ignore_label!r}")
    return label


def expect_matrix(rows: type_check.TypeInfo) -> None:
    type_check.expect(rows.dtype.kind == "f", rows.ndim == 2)


def expect_batch(rows: type_check.TypeInfo, labels: type_check.TypeInfo) -> None:
    """Expect a matrix of floats with at least one row, and a label for each row."""
    expect_matrix(rows)
    type_check.expect(rows.shape[0] > 0)
    expect_labels(labels, rows)


def convert_dtype(x: ArrayLike, dtype: DTypeLike) -> ArrayLike:
    """Cast ``x`` if its dtype differs. A static graph rejects a cast that changes nothing."""
    return x if x.dtype == dtype else F.cast(x, dtype)


def check_types(expect: Callable[..., None], **inputs: ArrayLike) -> None:
    """Run a node's type check outside a node. ``expect`` takes the types of ``inputs``."""
    if chainer.config.type_check:
        arrays = tuple(chainer.as_variable(x).array for x in inputs.values())
        in_types = type_check.get_types(arrays, "in_types", False)
        type_check._argname(in_types, tuple(inputs))
        expect(*in_types)


def prepare_batch(
    rows: ArrayLike, labels: ArrayLike, names: tuple[str, str] = ("features", "labels")
) -> chainer.Variable:
    """Check a labeled batch, and return its rows as a matrix of at least float32."""
    rows = chainer.as_variable(squeeze_pooled(rows))
    check_types(expect_batch, **dict(zip(names, (rows, labels))))
    return convert_dtype(rows, np.promote_types(rows.dtype, np.float32))


def validate_number(
    name: str,
    value: float,
    *,
    above: float = -math.inf,
    minimum: float = -math.inf,
    maximum: float = math.inf,
) -> float:
    """Return a finite hyperparameter as a float. A NumPy float64 would promote float32 arrays."""
    if not (math.isfinite(value) and above < value and minimum <= value <= maximum):
        bounds = {"above": above, "at least": minimum, "at most": maximum}
        conditions = [f"{word} {bound:g}" for word, bound in bounds.items() if math.isfinite(bound)]
        raise ValueError(f"{name} must be {' and '.join(['finite', *conditions])}, not {value!r}")
    return float(value)
