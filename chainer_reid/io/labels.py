"""Labels as files spell them: ``0002``, ``2`` and ``2.0`` are one identity."""

from __future__ import annotations

import re
from decimal import Decimal
from pathlib import Path

import numpy as np

from chainer_reid._core.arrays import ArrayLike
from chainer_reid._core.labels import as_labels, has_string_dtype
from chainer_reid.datasets.names import parse_name
from chainer_reid.io.errors import FileError
from chainer_reid.io.fields import Field
from chainer_reid.io.label_checks import (
    NUMBER_PATTERN,
    check_exact_integers,
    check_exponents,
    check_missing_labels,
    check_spellings,
    check_unicode_forms,
)

_INTEGER = re.compile(r"[-+]?[0-9]{1,400}(\.0*)?")

#: What ``str`` and ``repr`` give for PyTorch's and NumPy's scalars.
_SCALAR_REPR = re.compile(r"^(?:tensor|np\.u?int\d+)\((-?\d+)\.?(?:, [^()]*)?\)$")

#: Spreadsheets write numbers from here on with an exponent, and drop their last digits.
_MIN_TRUNCATED_VALUE = 10**11


def _read_vector(path: Path, name: str, values: np.ndarray) -> np.ndarray:
    """Return a row or a column as validated integers, or strings without padding."""
    if values.size != max(values.shape, default=1):
        raise FileError(path, f"{name} must be one row or column, but has shape {values.shape}")
    try:
        vector = as_labels(name, np.array(values).ravel())
    except ValueError as error:
        raise FileError(path, str(error)) from None
    return np.char.strip(vector) if has_string_dtype(vector) else vector


def decode_string(value: object) -> str:
    """Return a cell as a string. HDF5 stores strings as bytes."""
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def restore_spelling(names: ArrayLike) -> np.ndarray:
    """Return names as strings that, unlike labels, are not normalized: file systems do not."""
    vector = np.asarray(names).ravel()
    if has_string_dtype(vector):
        return vector
    return np.array(list(map(decode_string, vector.tolist())))


def _is_verbatim(field: Field, values: np.ndarray) -> bool:
    return field.is_verbatim and values.ndim == 1 and has_string_dtype(values)


def read_names(field: Field, name: str, values: np.ndarray) -> np.ndarray:
    """Return validated names as they are spelled."""
    if _is_verbatim(field, values):
        return values
    vector = _read_vector(field.path, name, values)
    return np.char.strip(restore_spelling(values if has_string_dtype(vector) else vector))


def read_labels(field: Field, name: str, ignore_label: str | None) -> np.ndarray:
    """Read a field's labels, with one spelling per integer unless the field is verbatim.

    ``ignore_label`` is a string that is valid among numbers.
    """
    values = field.read()
    if _is_verbatim(field, values):
        check_unicode_forms(field.path, name, values)
        return values
    vector = _read_vector(field.path, name, values)
    if not has_string_dtype(vector):
        check_exact_integers(field.path, name, vector, values.dtype)
        return vector
    spellings, codes = np.unique(vector, return_inverse=True)
    cells = [_SCALAR_REPR.sub(r"\1", cell) for cell in spellings.tolist()]
    check_exponents(field.path, name, cells)
    if all(NUMBER_PATTERN.fullmatch(cell) or cell.lower() == "nan" for cell in cells):
        return as_labels(name, [_parse_integer(field.path, name, cell) for cell in cells])[codes]
    check_missing_labels(field, name, cells, codes, ignore_label)
    check_spellings(field, name, cells, codes)
    normalized = [str(int(Decimal(cell))) if _INTEGER.fullmatch(cell) else cell for cell in cells]
    return np.array(normalized)[codes]


def _parse_integer(path: Path, name: str, cell: str) -> int:
    value = Decimal(cell)
    if value != value.to_integral_value():
        raise FileError(path, f"{name} contains {cell}, which is not an integer")
    if (
        "e" in cell.lower()
        and abs(value) >= _MIN_TRUNCATED_VALUE
        and (abs(value) >= 2**53 or int(value.as_tuple().exponent) > 0)
    ):
        remedy = "save labels as integers or strings"
        raise FileError(path, f"{name} contains {cell}, which has lost digits; {remedy}")
    return int(value)


def parse_image_names(field: Field, names: np.ndarray, is_required: bool) -> np.ndarray | None:
    """Return the ids and cameras, (2, N). Unless ``is_required``, None if no name has them."""
    labels, first_error = [], None
    for name in names.tolist():
        try:
            labels.append(parse_name(str(name)))
        except ValueError as error:
            first_error = first_error or error
    if first_error and (labels or is_required):
        remedy = f"name the labels with --field ids=NAME, or pass --ignore-field {field.selector}"
        raise FileError(field.path, f"{first_error}. Otherwise {remedy}")
    return np.array(labels).T if labels else None


def is_same_partition(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two label vectors differ only in their spelling."""
    a, b = first.tolist(), second.tolist()
    return len(a) == len(b) and len(set(a)) == len(set(b)) == len(set(zip(a, b)))


def unify_label_types(sets: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Convert integers to strings where another set has strings."""
    if not any(map(has_string_dtype, sets.values())):
        return sets
    return {name: labels.astype(str, copy=False) for name, labels in sets.items()}
