"""HDF5 files. A key is a dataset's path, or ``path@name`` for an attribute."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from chainer_reid.io.errors import FileError
from chainer_reid.io.formats.checks import MAX_KEYS, check_array_size, translate_errors
from chainer_reid.io.formats.interface import ArrayReaders

if TYPE_CHECKING:
    import h5py


def read_dataset(path: Path, dataset: h5py.Dataset) -> np.ndarray:
    """Read a dataset that is within the size limit."""
    check_array_size(path, dataset.shape, dataset.dtype.itemsize)
    return np.asarray(dataset[()])


def parse_hdf5(
    path: Path, decode: Callable[[Path, h5py.Dataset], np.ndarray] = read_dataset
) -> ArrayReaders:
    """List the datasets and attributes under every name that they have, links included."""
    import h5py

    readers: ArrayReaders = {}

    def read(key: str, attribute: str | None = None) -> np.ndarray:
        with translate_errors(path, "an HDF5"), h5py.File(path, "r") as file:
            item = file.get(key or "/")
            if item is None:
                raise FileError(path, f"{key!r} is a link whose target does not exist")
            return decode(path, item) if attribute is None else np.asarray(item.attrs[attribute])

    # Group.visititems skips soft and external links, and all but one hard link to a dataset.
    def visit(key: str, item: h5py.HLObject | None, ancestors: list[h5py.Group]) -> None:
        if len(readers) > MAX_KEYS:
            raise FileError(path, f"is over the limit of {MAX_KEYS} keys")
        if item is None or isinstance(item, h5py.Dataset):
            readers[key] = partial(read, key)
        for name in () if item is None else item.attrs:
            readers[f"{key}@{name}"] = partial(read, key, name)
        if isinstance(item, h5py.Group) and item not in ancestors:
            for name in item:
                visit(f"{key}/{name}".lstrip("/"), item.get(name), [*ancestors, item])

    with translate_errors(path, "an HDF5"), h5py.File(path, "r") as file:
        visit("", file["/"], [])
    return readers
