"""File formats. Each module parses a file into named arrays or a table, and assigns no roles.

To add a format, write a module with a function from a path to ``ArrayReaders`` or ``Table``, and
add its suffix to ``FORMATS``.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from chainer_reid.io.formats import (
    hdf5,
    mat,
    npy,
    npz,
    parquet,
    pickles,
    pytorch,
    safetensors,
    shards,
    tensorboard,
    text,
)
from chainer_reid.io.formats.interface import ArrayReaders, Table


class Format(NamedTuple):
    parse: Callable[[Path], ArrayReaders | Table]
    has_keys: bool = False  #: whether a file can name the roles of several arrays
    is_optional: bool = False  #: whether a directory's other files take precedence over it


TEXT = Format(text.parse_text)
SHARDS = Format(shards.parse_shards, has_keys=True, is_optional=True)

FORMATS = {
    ".npy": Format(npy.parse_npy),
    ".npz": Format(npz.parse_npz, has_keys=True),
    ".mat": Format(mat.parse_mat, has_keys=True),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], Format(hdf5.parse_hdf5, has_keys=True)),
    ".safetensors": Format(safetensors.parse_safetensors, has_keys=True, is_optional=True),
    ".parquet": Format(parquet.parse_parquet, has_keys=True, is_optional=True),
    **dict.fromkeys(
        [".pt", ".pth"], Format(pytorch.parse_pytorch, has_keys=True, is_optional=True)
    ),
    **dict.fromkeys([".csv", ".tsv", ".txt"], TEXT),
}


def get_format(path: Path) -> Format:
    """Return the format for the suffix of ``path``. An unknown suffix means text."""
    return SHARDS if path.is_dir() else FORMATS.get(path.suffix.lower(), TEXT)


def parse_file(path: Path) -> ArrayReaders | Table:
    """Parse a file in the format of its suffix."""
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    pickles.check_not_pickle(path)
    if tensorboard.is_metadata(path):
        return tensorboard.parse_metadata(path)
    return get_format(path).parse(path)
