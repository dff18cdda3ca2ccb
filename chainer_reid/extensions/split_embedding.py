"""Embedding the query and gallery iterators so that each example counts once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from chainer_reid._core.mpi import Communicator
from chainer_reid.extensions.embedding import Batch, Embedded, reset_iterator
from chainer_reid.extensions.fingerprints import record_fingerprints, sum_fingerprints
from chainer_reid.extensions.shards import find_unique_rows, propagate_errors


class IteratorOutput(NamedTuple):
    """The result of one pass of an iterator."""

    embedded: Embedded
    example_count: int  #: before MPI padding was removed
    example_indices: np.ndarray  #: of the rows of ``embedded``, among those examples
    fingerprints: list[bytes]  #: empty unless requested
    complete_dataset: object  #: the data set, if the iterator visited each example once, or None


def _embed_iterator(
    iterator: Iterable[Batch],
    embed_batches: Callable[[Iterable[Batch]], Embedded],
    comm: Communicator | None,
    needs_fingerprints: bool,
) -> IteratorOutput:
    fingerprints: list[bytes] = []
    dataset = getattr(iterator, "dataset", None)
    with propagate_errors(comm):
        batches = reset_iterator(iterator)
        # Chainer's iterators shuffle by default, and draw a new order at the end of the pass.
        order = getattr(getattr(iterator, "_state", None), "order", None)
        embedded = embed_batches(
            record_fingerprints(batches, fingerprints) if needs_fingerprints else batches
        )
        rows = all_rows = np.arange(len(embedded.ids))
        is_complete = dataset is not None and len(dataset) == len(rows)
        if is_complete and order is not None:
            is_complete = np.array_equal(np.sort(order), rows)
            rows = np.argsort(order) if is_complete else rows
    example_indices = all_rows
    if comm is not None:
        example_indices = find_unique_rows(comm, dataset, [fingerprints[row] for row in rows])
        rows = rows[example_indices]
    with propagate_errors(comm):
        if not np.array_equal(rows, all_rows):
            embedded = embedded.select_rows(rows)
    fingerprints = [fingerprints[row] for row in rows] if needs_fingerprints else []
    return IteratorOutput(
        embedded, len(all_rows), example_indices, fingerprints, dataset if is_complete else None
    )


def _has_same_examples(
    query: IteratorOutput, gallery: IteratorOutput, comm: Communicator | None
) -> bool:
    # One data set object is the same set even if it transforms its examples at random.
    is_same_object = (
        query.complete_dataset is not None and query.complete_dataset is gallery.complete_dataset
    )
    local = is_same_object, *(sum_fingerprints(side.fingerprints) for side in (query, gallery))
    flags, query_sums, gallery_sums = zip(*([local] if comm is None else comm.allgather(local)))
    return all(flags) or 0 < sum(query_sums) == sum(gallery_sums)


def embed_split(
    iterators: dict[str, Iterable[Batch]],
    embed_batches: Callable[[Iterable[Batch]], Embedded],
    comm: Communicator | None,
    keeps_gallery: bool = False,
) -> dict[str, IteratorOutput]:
    """Embed ``iterators['query']`` and, if present, ``iterators['gallery']``.

    Args:
        iterators: The iterators by side. Under MPI, they cover this rank's shard.
        embed_batches: Embeds one pass of an iterator.
        comm: The communicator, or None.
        keeps_gallery: Whether to return a gallery with the same examples as the queries. Omitting
            it selects leave-one-out evaluation.

    Returns:
        The outputs by the same keys, in data set order and without MPI padding.
    """
    lengths = [len(getattr(iterator, "dataset", ())) for iterator in iterators.values()]
    may_be_equal = len(lengths) == 2 and (lengths[0] == lengths[1] or 0 in lengths)
    needs_fingerprints = comm is not None or may_be_equal
    outputs = {
        name: _embed_iterator(iterator, embed_batches, comm, needs_fingerprints)
        for name, iterator in iterators.items()
    }
    is_optional = "gallery" in outputs and not keeps_gallery
    if is_optional and _has_same_examples(outputs["query"], outputs["gallery"], comm):
        del outputs["gallery"]
    return outputs
