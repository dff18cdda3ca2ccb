"""NumPy's .npy format: one unnamed array, memory-mapped."""

from __future__ import annotations

import math
from pathlib import Path
from typing import IO

import numpy as np

from chainer_reid.io.errors import FileError
from chainer_reid.io.formats.checks import translate_errors
from chainer_reid.io.formats.interface import ArrayReaders
from chainer_reid.io.formats.pickles import make_pickle_error

_CONVERSION = 'numpy.save("out.npy", numpy.load(FILE, allow_pickle=True).tolist())'


def read_npy_header(
    path: Path, stream: IO[bytes], byte_count: int, conversion: str
) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, Fortran order and dtype, after rejecting objects and truncated streams."""
    if np.lib.format.read_magic(stream) == (1, 0):
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(stream)
    if dtype.hasobject:
        raise make_pickle_error(path, conversion)
    if stream.tell() + math.prod(shape) * max(dtype.itemsize, 1) > byte_count:
        raise FileError(path, f"is truncated: it is too short for its array of shape {shape}")
    return shape, is_fortran, dtype


def parse_npy(path: Path) -> ArrayReaders:
    """Map the file's array."""
    with translate_errors(path, "an .npy"), path.open("rb") as stream:
        read_npy_header(path, stream, path.stat().st_size, _CONVERSION)
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    return {"": lambda: array}
