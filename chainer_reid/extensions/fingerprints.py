"""Hashes that identify equal examples across iterators and processes."""

from __future__ import annotations

import hashlib
import os
import pickle
from collections.abc import Iterable, Iterator

import numpy as np

from chainer_reid._core.arrays import to_host, unwrap_variable
from chainer_reid.extensions.embedding import Batch


def compute_fingerprint(value: object) -> bytes:
    """Hash the contents of an example, independently of its arrays' memory layout."""
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, (tuple, list)):
        return hashlib.sha256(b"".join(map(compute_fingerprint, value))).digest()
    try:
        array = np.asarray(to_host(unwrap_variable(value)))
        if array.dtype.hasobject:
            data = pickle.dumps(value)
        else:  # a label is the same in every integer type
            data = array.tobytes() if array.ndim else repr(array.item()).encode()
    except Exception:  # an opaque input of a custom converter equals no other example
        return os.urandom(32)
    return hashlib.sha256(str(array.shape).encode() + data).digest()


def sum_fingerprints(fingerprints: Iterable[bytes]) -> int:
    """Return a checksum that depends on neither the order nor the partition of the examples."""
    return sum(int.from_bytes(fingerprint, "little") for fingerprint in fingerprints)


def record_fingerprints(batches: Iterable[Batch], fingerprints: list[bytes]) -> Iterator[Batch]:
    """Yield ``batches``, and append the fingerprint of each example to ``fingerprints``."""
    for batch in batches:
        fingerprints.extend(map(compute_fingerprint, batch))
        yield batch
