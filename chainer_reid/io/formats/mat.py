"""MATLAB's .mat format: version 5, and version 7.3, which is HDF5."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from chainer_reid.io.errors import FileError
from chainer_reid.io.formats.checks import check_array_size, translate_errors
from chainer_reid.io.formats.hdf5 import parse_hdf5, read_dataset
from chainer_reid.io.formats.interface import ArrayReaders

if TYPE_CHECKING:
    import h5py


def parse_mat(path: Path) -> ArrayReaders:
    """List the file's variables."""
    from scipy.io import matlab

    def read(key: str, shape: tuple[int, ...], class_name: str) -> np.ndarray:
        if class_name in ("sparse", "struct", "object", "function", "opaque"):
            raise FileError(path, f"{key} is of class {class_name}; save it as a plain array")
        is_cell = class_name == "cell"
        check_array_size(path, shape, 8 if is_cell else 1)
        with translate_errors(path, "a MATLAB"):
            values = matlab.loadmat(str(path), variable_names=[key])[key]
            return np.array([cell.item() for cell in values.ravel()]) if is_cell else values

    with translate_errors(path, "a MATLAB"):
        if matlab.matfile_version(str(path))[0] != 2:
            return {entry[0]: partial(read, *entry) for entry in matlab.whosmat(str(path))}
    # The attributes and the groups that start with "#" are MATLAB's own metadata.
    readers = parse_hdf5(path, _decode_variable)
    return {key: read for key, read in readers.items() if key[0] != "#" and "@" not in key}


def _decode_variable(path: Path, dataset: h5py.Dataset) -> np.ndarray:
    import h5py

    values = read_dataset(path, dataset).T  # MATLAB is column-major
    if dataset.attrs.get("MATLAB_class") == b"char":
        return np.ascontiguousarray(values, np.uint32).view(f"U{values.shape[1]}").ravel()
    if h5py.check_ref_dtype(dataset.dtype):  # a cell array
        cells = (dataset.file[reference] for reference in values.ravel())
        return np.array([_decode_variable(path, cell).item() for cell in cells])
    return values
