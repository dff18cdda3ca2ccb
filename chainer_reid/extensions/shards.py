"""Detection of the examples that several MPI ranks hold.

``scatter_dataset`` and ``scatter_index`` pad shards to equal length: a padded shard ends with the
first example of the next. A data set may also contain equal examples, which must all count, so
only the patterns of padding and of replication are treated as repetition.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
from chainer.datasets import SubDataset

from chainer_reid._core.mpi import Communicator
from chainer_reid._core.partition import divide_up
from chainer_reid.extensions.fingerprints import sum_fingerprints

_MAX_WRAPPER_DEPTH = 8


class _IndexRange(NamedTuple):
    """The part of a data set of ``total_count`` examples that a ``SubDataset`` selects."""

    start: int
    stop: int
    total_count: int


class _ShardMetadata(NamedTuple):
    example_count: int
    index_range: _IndexRange | None
    first: bytes | None  #: the fingerprint of the first example
    last: bytes | None
    checksum: int  #: the sum of all fingerprints


def propagate_errors(comm: Communicator | None) -> AbstractContextManager[None]:
    """Return ``comm.propagate_errors()``, or a context without effect if there is no MPI."""
    return nullcontext() if comm is None else comm.propagate_errors()


def _find_index_range(dataset: object, example_count: int, depth: int = 0) -> _IndexRange | None:
    """Search ``dataset`` and the data sets that it wraps for a ``SubDataset`` of this length."""
    if isinstance(dataset, SubDataset) and len(dataset) == example_count:
        inner_range = _find_index_range(dataset._dataset, example_count, depth + 1)
        return inner_range or _IndexRange(dataset._start, dataset._finish, len(dataset._dataset))
    if depth >= _MAX_WRAPPER_DEPTH:
        return None
    members = dataset if isinstance(dataset, tuple) else getattr(dataset, "__dict__", {}).values()
    for member in members:
        if hasattr(type(member), "__getitem__") and (
            index_range := _find_index_range(member, example_count, depth + 1)
        ):
            return index_range
    return None


def _is_scatter_pattern(index_ranges: list[_IndexRange]) -> bool:
    total_count, process_count = index_ranges[0].total_count, len(index_ranges)
    shard_size = divide_up(total_count, process_count)
    starts = [total_count * index // process_count for index in range(process_count)]
    return index_ranges == [(start, start + shard_size, total_count) for start in starts]


def find_unique_rows(comm: Communicator, dataset: object, fingerprints: list[bytes]) -> np.ndarray:
    """Return the indices of this rank's examples that count. All ranks must call it.

    Args:
        comm: The communicator.
        dataset: This rank's shard, or None if the iterator does not expose it.
        fingerprints: The fingerprint of each example, in the shard's order.
    """
    rows = np.arange(len(fingerprints))
    with comm.propagate_errors():
        first, last = (fingerprints[0], fingerprints[-1]) if fingerprints else (None, None)
        checksum = sum_fingerprints(fingerprints)
        local = _ShardMetadata(
            len(rows), _find_index_range(dataset, len(rows)), first, last, checksum
        )
    shards, process_rank = comm.allgather(local), comm.process_rank
    if not fingerprints or any(shard.example_count != len(rows) for shard in shards):
        return rows

    index_ranges = [shard.index_range for shard in shards if shard.index_range is not None]
    if len(index_ranges) == len(shards) and _is_scatter_pattern(index_ranges):
        # The ranges prove which shards are padded, even if a random transform changes examples.
        is_padded = [left.stop > right.start for left, right in zip(index_ranges, index_ranges[1:])]
        if not any(is_padded):
            return rows
        # A wrapper may have reordered the shard, so the repeated example is located by content.
        next_fingerprints = set(comm.allgather(fingerprints)[(process_rank + 1) % len(shards)])
        repeated = [row for row in rows if fingerprints[row] in next_fingerprints] or [rows[-1]]
        return np.delete(rows, repeated[-1]) if [*is_padded, False][process_rank] else rows

    if all(shard.checksum == checksum for shard in shards):
        # Each rank has the whole data set, so each keeps one part of it, in rank 0's order.
        reference = comm.allgather([] if process_rank else fingerprints)[0]
        rows[np.argsort(reference, kind="stable")] = np.argsort(fingerprints, kind="stable")
        return np.array_split(rows, len(shards))[process_rank]
    # Strided sharding pads with the first examples of the lowest ranks. In a shard of one example,
    # the first is also the last, so only earlier ranks are compared, and one copy remains.
    others = shards[:process_rank] + (shards[process_rank + 1 :][:1] if len(rows) > 1 else [])
    return rows[:-1] if any(shard.first == last for shard in others) else rows
