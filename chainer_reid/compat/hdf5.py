"""Strings and None in Chainer's HDF5 serializers, on h5py 3."""

from __future__ import annotations

import h5py
import numpy as np


def encode_array(array: np.ndarray | h5py.Empty) -> np.ndarray | h5py.Empty:
    """Convert Unicode arrays and None, which h5py rejects, to types that it stores."""
    if array.dtype.kind == "U":
        return np.asarray(array).astype(h5py.string_dtype())
    if array.dtype == object and array.shape == () and np.asarray(array).item() is None:
        return h5py.Empty("f")
    return array


def should_decode(dataset: h5py.Dataset, target: object) -> bool:
    """Return whether ``dataset``, which h5py reads as bytes, is loaded into a string ``target``."""
    string_info = h5py.check_string_dtype(dataset.dtype)
    if string_info is None:
        return False
    if target is None:
        return string_info.encoding == "utf-8"
    return np.asarray(target).dtype.kind == "U"


def read_strings(dataset: h5py.Dataset, target: str | np.ndarray | None) -> str | np.ndarray:
    """Decode ``dataset``, with the return value that ``Deserializer.__call__`` specifies."""
    strings = np.asarray(dataset.asstr("utf-8")[()], str)
    if target is None:
        return strings
    if isinstance(target, np.ndarray):
        target[...] = strings
        return target
    return type(target)(strings)
