"""Size limits and error translation for the binary formats."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chainer_reid.io.errors import FileError

#: The largest array that is read into memory. A memory-mapped array may be larger.
MAX_ARRAY_BYTES = 16 << 30

#: Groups that share their members can multiply the number of keys exponentially.
MAX_KEYS = 1_000_000

#: The compression ratio of deflate is at most 1,032.
_MAX_COMPRESSION_RATIO = 2000


@contextmanager
def translate_errors(path: Path, format_name: str) -> Iterator[None]:
    """Raise ``FileError`` for a corrupt file. No library lists the exceptions that it raises."""
    try:
        yield
    except (FileError, MemoryError, PermissionError):
        raise
    except Exception as error:
        raise FileError(
            path, f"is truncated, damaged, or not {format_name} file ({error})"
        ) from None


def check_size_limit(path: Path, byte_count: int, description: str) -> None:
    """Reject data from its declared size, before memory is allocated for it."""
    if byte_count > MAX_ARRAY_BYTES:
        raise FileError(
            path,
            f"declares {description}, over the limit of {MAX_ARRAY_BYTES >> 30} GiB; "
            "save larger embeddings as one .npy file, which is memory-mapped",
        )


def check_array_size(path: Path, shape: tuple[int, ...], itemsize: int) -> None:
    """Reject an array that is over the limit, or that its file is too small to contain."""
    byte_count = math.prod(shape) * max(itemsize, 1)
    check_size_limit(path, byte_count, f"an array of shape {shape}")
    if byte_count > _MAX_COMPRESSION_RATIO * path.stat().st_size:
        raise FileError(
            path, f"is truncated or damaged: it is too small for its array of shape {shape}"
        )
