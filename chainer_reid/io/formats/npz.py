"""NumPy's .npz format."""

from __future__ import annotations

import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path

import numpy as np

from chainer_reid.io.formats.checks import check_array_size, translate_errors
from chainer_reid.io.formats.interface import ArrayReaders
from chainer_reid.io.formats.npy import read_npy_header

MIN_MAPPED_BYTES = 64 << 20

_is_mapping_allowed = ContextVar("is_mapping_allowed", default=False)

_BLOCK_BYTES = 1 << 20

#: The header before a member's data, of which only the lengths of two variable fields are needed.
_LOCAL_HEADER = struct.Struct("<26xHH")

_CONVERSION = (
    'numpy.savez("out.npz", '
    "**{k: v.tolist() for k, v in numpy.load(FILE, allow_pickle=True).items()})"
)


@contextmanager
def allow_mapping() -> Iterator[None]:
    """Memory-map large uncompressed arrays, for a caller that never overwrites its inputs.

    A script that saved such an array over its own file would lose it.
    """
    token = _is_mapping_allowed.set(True)
    try:
        yield
    finally:
        _is_mapping_allowed.reset(token)


def parse_npz(path: Path) -> ArrayReaders:
    """List the archive's arrays."""
    with translate_errors(path, "an .npz"), zipfile.ZipFile(path) as archive:
        return {
            member.filename.removesuffix(".npy"): partial(_read_member, path, member)
            for member in archive.infolist()
        }


def _read_member(path: Path, member: zipfile.ZipInfo) -> np.ndarray:
    with (
        translate_errors(path, "an .npz"),
        zipfile.ZipFile(path) as archive,
        archive.open(member) as stream,
    ):
        shape, is_fortran, dtype = read_npy_header(path, stream, member.file_size, _CONVERSION)
        should_map = _is_mapping_allowed.get() and member.file_size >= MIN_MAPPED_BYTES
        if should_map and member.compress_type == zipfile.ZIP_STORED:
            offset = _find_data_offset(path, member) + stream.tell()
            while stream.read(_BLOCK_BYTES):  # zipfile verifies the checksum at the end
                pass
            return np.memmap(path, dtype, "r", offset, shape, "F" if is_fortran else "C")
        check_array_size(path, shape, dtype.itemsize)
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)


def _find_data_offset(path: Path, member: zipfile.ZipInfo) -> int:
    with path.open("rb") as file:
        file.seek(member.header_offset)
        field_lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    return member.header_offset + _LOCAL_HEADER.size + sum(field_lengths)
