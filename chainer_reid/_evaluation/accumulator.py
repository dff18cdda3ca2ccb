"""Collection of a validation loop's batches, for one evaluation at its end."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import numpy as np

from chainer_reid._core.arrays import (
    Array,
    ArrayLike,
    HostArray,
    IndexArray,
    get_array_module,
    import_array,
    to_host,
    use_device,
)
from chainer_reid._core.labels import as_labels, concatenate_labels
from chainer_reid._core.mpi import Communicator
from chainer_reid._core.validation import as_matrix, check_dimension_counts, check_length
from chainer_reid._evaluation.evaluate import evaluate
from chainer_reid._evaluation.options import EvaluationOptions
from chainer_reid._evaluation.result import Result


def _as_query_flags(is_query: ArrayLike, row_count: int) -> HostArray:
    if not np.ndim(is_query):
        is_query = np.full(row_count, to_host(import_array(is_query)))
    flags = as_labels("is_query", is_query)
    if flags.dtype != np.int64 or not np.isin(flags, (0, 1)).all():
        raise ValueError("is_query must be True or False, or one such value for each row")
    return flags


def _select_first_occurrences(columns: dict[str, HostArray], rows: IndexArray) -> IndexArray:
    """Return, in the order of ``indices``, the first of ``rows`` with each index."""
    indices = columns["indices"][rows]
    _, first, inverse = np.unique(indices, return_index=True, return_inverse=True)
    for name in columns.keys() & {"ids", "cams"}:
        conflicts = indices[columns[name][rows] != columns[name][rows[first[inverse]]]]
        if len(conflicts):
            raise ValueError(
                f"the index {conflicts[0]} was given with different {name}; indices must identify "
                "the examples of the data set, not the rows of a batch"
            )
    return rows[first]


class EmbeddingAccumulator:
    """Collect the batches of any framework's validation loop, and score them together.

    Args:
        **evaluate_options: Options of :func:`evaluate`, such as ``metric``. With ``comm``, every
            MPI rank adds its own batches and calls :meth:`compute`. A protocol's arrays follow the
            order of ``indices``, or without those the order of the batches.

    Attributes:
        evaluate_options: The options, as a dict.

    Raises:
        TypeError: If :func:`evaluate` has no such option.
        ValueError: If an option's value is invalid.

    >>> accumulator = EmbeddingAccumulator(metric="euclidean")
    >>> accumulator.update([[0.0], [1.0]], ["a", "a"], indices=[0, 1])
    >>> accumulator.update([[5.0], [1.0]], ["b", "a"], indices=[2, 1])
    >>> result = accumulator.compute()
    >>> result.mAP, result.n_valid
    (1.0, 2)
    """

    def __init__(self, **evaluate_options: Any) -> None:
        EvaluationOptions(**evaluate_options)  # raises now, and not after the loop
        self.evaluate_options = evaluate_options
        self.reset()

    def reset(self) -> None:
        """Discard all batches."""
        self._embeddings: list[Array] = []
        self._columns: dict[str, list[HostArray]] = {}

    def update(
        self,
        embeddings: ArrayLike,
        ids: ArrayLike,
        cams: ArrayLike = None,
        is_query: ArrayLike = None,
        indices: ArrayLike = None,
    ) -> None:
        """Copy one batch. Embeddings stay on their device. Give each argument always or never.

        Args:
            embeddings: (B, D), in any container that :func:`evaluate` takes. B may be 0.
            ids: (B,) integers or strings, or None with ``protocols.RelevanceLists``.
            cams: (B,) integers or strings.
            is_query: True for queries and False for gallery items: one value, or (B,). Without
                it, each item is ranked against all the others.
            indices: (B,) positions in the data set. The queries, and the gallery items, are sorted
                by it, and a repeated index counts once, also across MPI ranks.

        Raises:
            ValueError: If an argument is invalid, or inconsistent with earlier batches.
        """
        with use_device(embeddings):
            array = import_array(embeddings)
            if np.shape(array)[:1] == (0,):
                return
            array = as_matrix("embeddings", array).copy()  # the caller may reuse its buffer
        if is_query is not None:
            is_query = _as_query_flags(is_query, len(array))
        given = {"ids": ids, "cams": cams, "is_query": is_query, "indices": indices}
        columns = {name: as_labels(name, x).copy() for name, x in given.items() if x is not None}
        for name, column in columns.items():
            check_length(name, column, len(array), f"embeddings has {len(array)} rows")
        if self._embeddings:
            shapes = {"embeddings": array.shape, "the first batch": self._embeddings[0].shape}
            check_dimension_counts(shapes)
            if names := sorted(columns.keys() ^ self._columns.keys()):
                raise ValueError(f"{names[0]} must be given for every batch or for none")
        self._embeddings.append(array)
        for name, column in columns.items():
            self._columns.setdefault(name, []).append(column)

    def compute(self) -> Result:
        """Score the batches since the last :meth:`reset`, which are kept.

        Returns:
            The scores, as a :class:`Result`.

        Raises:
            ValueError: If there is no query or no gallery item, or as :func:`evaluate` does.
        """
        comm = self.evaluate_options.get("comm")
        communicator = None if comm is None else Communicator(comm)
        with use_device(self._embeddings):
            with communicator.propagate_errors() if communicator else nullcontext():
                arguments = self._build_arguments(communicator)
            return evaluate(**arguments, **self.evaluate_options)

    def _build_arguments(self, comm: Communicator | None) -> dict[str, Any]:
        local = sum(map(len, self._embeddings)), self._columns
        row_counts, shards = zip(*(comm.allgather(local) if comm else [local]))
        shards = tuple(shard for shard, row_count in zip(shards, row_counts) if row_count)
        if not shards:
            raise ValueError("there is nothing to score; call update before compute")
        if any(shard.keys() != shards[0].keys() for shard in shards):
            raise ValueError("every rank must pass the same arguments to update")
        columns = {
            name: concatenate_labels(name, [x for shard in shards for x in shard[name]], "in batch")
            for name in shards[0]
        }
        sides = {"query": np.arange(sum(row_counts))}
        if "is_query" in columns:
            flags = columns["is_query"]
            sides = {"query": np.flatnonzero(flags), "gallery": np.flatnonzero(flags == 0)}
        embeddings = import_array(self._embeddings) if self._embeddings else np.empty((0, 0))
        offset, arguments = sum(row_counts[: comm.process_rank if comm else 0]), {}
        for side, rows in sides.items():
            if not len(rows):
                raise ValueError(
                    f"is_query was {side != 'query'} for every row, so {side} is empty"
                )
            if "indices" in columns:
                rows = _select_first_occurrences(columns, rows)
            rows = rows[(offset <= rows) & (rows < offset + len(embeddings))]
            arguments[side] = embeddings[get_array_module(embeddings).asarray(rows - offset)]
            for name in "ids", "cams":
                arguments[f"{side}_{name}"] = columns[name][rows] if name in columns else None
        return arguments
