"""Evaluation of a split whose queries and gallery are divided between MPI processes.

Every process receives all labels, and the queries a block at a time. The gallery's embeddings are
never sent. The processes pool each query's matches, count the non-matches in their own shard, and
sum the counts.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from chainer_reid._backends import get_backend, validate_embeddings
from chainer_reid._backends.interface import Backend, BinEdges, Groups, NonMatchCounts
from chainer_reid._core import csr, tuning
from chainer_reid._core.arrays import (
    ArrayLike,
    Float64Array,
    HostArray,
    IndexArray,
    import_array,
    to_host,
)
from chainer_reid._core.labels import as_labels, concatenate_labels
from chainer_reid._core.mpi import Communicator
from chainer_reid._core.partition import split_by_size
from chainer_reid._core.row_reader import ArrayReader
from chainer_reid._core.validation import as_matrix, check_dimension_counts, check_length
from chainer_reid._distances.metrics import METRICS
from chainer_reid._distances.sources import EmbeddingSource
from chainer_reid._evaluation.aggregation import ResultBuilder
from chainer_reid._evaluation.inputs import check_positives_exist, encode_labels, fill_ids
from chainer_reid._evaluation.match_ranks import count_before_matches, partition_queries
from chainer_reid._evaluation.open_set import compute_nearest_distances
from chainer_reid._evaluation.options import EvaluationOptions
from chainer_reid._evaluation.result import Result
from chainer_reid._evaluation.trials import run_trials
from chainer_reid.protocols.builders import EncodedSplit, Labels


class Shard(NamedTuple):
    """One process's part of the queries or of the gallery."""

    embeddings: ArrayLike  #: None if the shard is empty
    ids: ArrayLike
    cams: ArrayLike

    @property
    def row_count(self) -> int:
        return 0 if self.embeddings is None else len(self.embeddings)


def _validate_shard(name: str, shard: Shard) -> Shard:
    embeddings = import_array(shard.embeddings)
    embeddings = None if np.shape(embeddings)[:1] == (0,) else as_matrix(name, embeddings)
    row_count = 0 if embeddings is None else len(embeddings)
    labels = {"ids": shard.ids, "cams": shard.cams}
    for kind, value in labels.items():
        if value is not None:
            labels[kind] = value = as_labels(f"{name}_{kind}", value)
            check_length(f"{name}_{kind}", value, row_count, f"{name} has {row_count} rows")
    return Shard(embeddings, **labels)


def _check_shard_consistency(
    comm: Communicator, shards: dict[str, Shard], options: EvaluationOptions
) -> int:
    """Check what must be equal on all processes, and return the number of dimensions."""
    shard_metadata = {
        name: (shard.embeddings.shape, shard.cams is not None)
        for name, shard in shards.items()
        if shard.embeddings is not None
    }
    protocols = [(type(x), vars(x.map_fields(lambda *_: True))) for x in options.protocols]
    rates = {"fpr": options.rates, "fpir": options.open_set_rates}
    has_ids = {name: shard.ids is not None for name, shard in shards.items()}
    call = {**vars(options), **rates, "comm": None, "protocol": protocols}, has_ids
    calls, metadata_by_rank = zip(*comm.allgather((call, shard_metadata)))
    if any(other != call for other in calls):
        raise ValueError("every rank must pass the same options, and all or none a gallery")
    for name in shards:
        if not any(name in metadata for metadata in metadata_by_rank):
            raise ValueError(f"{name} is empty on every rank")
    entries = {
        f"{name} on rank {process_rank}": entry
        for process_rank, metadata in enumerate(metadata_by_rank)
        for name, entry in metadata.items()
    }
    check_dimension_counts({name: shape for name, (shape, _) in entries.items()})
    without_cams = [name for name, (_, has_cams) in entries.items() if not has_cams]
    if 0 < len(without_cams) < len(entries):
        raise ValueError(
            f"{without_cams[0]} has no cameras; "
            "pass query_cams and gallery_cams everywhere or nowhere"
        )
    return next(iter(entries.values()))[0][1]


def _are_equal(query: Shard, gallery: Shard) -> bool:
    return all(np.array_equal(to_host(a), to_host(b)) for a, b in zip(query[::-1], gallery[::-1]))


def _encode_joined_labels(
    comm: Communicator, shards: dict[str, Shard], options: EvaluationOptions
) -> EncodedSplit:
    """Return the split of all processes' labels, those of the protocols included."""

    def allgather_labels(name: str, side: str, labels: HostArray | None) -> HostArray | None:
        if labels is not None and side in shards:
            row_count = shards[side].row_count
            check_length(name, labels, row_count, f"this rank's {side} has {row_count} rows")
        parts = comm.allgather(labels)
        if all(part is None for part in parts):
            return None
        return concatenate_labels(name, [np.empty(0) if x is None else x for x in parts])

    arguments, counts = {}, {}
    for side, shard in shards.items():
        counts[side] = sum(comm.allgather(shard.row_count))
        arguments[f"{side}_ids"] = allgather_labels(f"{side}_ids", side, shard.ids)
        cams = shard.cams if shard.row_count else None
        arguments[f"{side}_cams"] = allgather_labels(f"{side}_cams", side, cams)
    labels = fill_ids(Labels(**arguments), options, counts["query"], counts.get("gallery"))
    options = replace(options, protocol=[x.map_fields(allgather_labels) for x in options.protocols])
    split = encode_labels(labels, options)
    if (
        "gallery" in shards
        and options.has_ids
        and all(comm.allgather(_are_equal(*shards.values())))
    ):
        # Otherwise each query would be its own best match.
        split = encode_labels(labels, options, np.arange(len(split.query)))
        return replace(split, is_leave_one_out=True)
    return split


class _ShardedEvaluation:
    """All queries of a split, set against this process's part of its gallery."""

    def __init__(
        self,
        comm: Communicator,
        backend: Backend,
        query: Shard,
        gallery: Shard,
        split: EncodedSplit,
        options: EvaluationOptions,
    ) -> None:
        self._comm, self._backend, self._query = comm, backend, query
        self._split, self._options, self._metric = split, options, METRICS[options.metric]
        self._query_offset, first_row = (
            sum(comm.allgather(shard.row_count)[: comm.process_rank]) for shard in (query, gallery)
        )
        rows = split.gallery.original_indices - first_row
        self._gallery_offset, stop = rows.searchsorted([0, gallery.row_count]).tolist()
        self._gallery_indices = np.arange(self._gallery_offset, stop)
        self._rule, self._gallery = split.rule.select(None, self._gallery_indices), None
        if len(self._gallery_indices):
            has_all_rows = len(self._gallery_indices) == gallery.row_count
            included = None if has_all_rows else rows[self._gallery_indices]
            self._gallery = ArrayReader("gallery", gallery.embeddings, included)

    def _allgather_queries(self, query_indices: IndexArray) -> ArrayReader:
        rows = self._split.query.get_original_indices(query_indices) - self._query_offset
        rows = rows[(rows >= 0) & (rows < self._query.row_count)]
        local_part = (
            ArrayReader("query", self._query.embeddings).read_rows(rows, np) if len(rows) else None
        )
        embeddings = np.concatenate([x for x in self._comm.allgather(local_part) if x is not None])
        array_indices = np.zeros(len(self._split.query), np.int64)
        array_indices[query_indices] = np.arange(len(query_indices))
        return ArrayReader("query", self._backend.xp.asarray(embeddings), array_indices)

    def _pool_matches(self, source: EmbeddingSource | None, query_indices: IndexArray) -> BinEdges:
        local_part = np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64)
        if source is not None:
            edges = self._backend.sort_matches(source, self._rule, query_indices).compact()
            queries = np.repeat(edges.query_indices, edges.stops - edges.starts)
            gallery_indices = to_host(edges.gallery_indices) + self._gallery_offset
            local_part = queries, edges.distances, gallery_indices
        parts = self._comm.allgather(local_part)
        queries, distances, gallery_indices = map(np.concatenate, zip(*parts))
        order = queries.argsort(kind="stable")
        matched_queries, match_counts = np.unique(queries, return_counts=True)
        # Numbered from this shard's first item, other shards' matches still break ties correctly.
        distances, gallery_indices = distances[order], gallery_indices[order] - self._gallery_offset
        offsets = csr.compute_offsets(match_counts)
        csr.sort_lists(distances, gallery_indices, offsets)
        return BinEdges(matched_queries, offsets[:-1], offsets[1:], distances, gallery_indices)

    def _iterate_blocks(
        self, query_indices: IndexArray, dimension_count: int
    ) -> Iterator[tuple[IndexArray, EmbeddingSource | None]]:
        """Yield each block of queries, and its source unless this process has no gallery item."""
        max_size = tuning.MAX_ALLGATHER_ELEMENTS // dimension_count
        for block in split_by_size(len(query_indices), max_size):
            queries, source = self._allgather_queries(query_indices[block]), None
            if self._gallery is not None:
                source = EmbeddingSource(queries, self._gallery, self._metric)
            yield query_indices[block], source

    def _count_non_matches(
        self, source: EmbeddingSource | None, groups: Groups, edges: BinEdges
    ) -> NonMatchCounts:
        if source is None:
            counts = np.zeros((len(edges.distances), groups.counters_per_bin), np.int64)
            flags = np.zeros((len(edges.query_indices), groups.flags_per_query), bool)
        else:
            counts, flags = self._backend.count_non_matches(source, self._rule, edges, groups)
        if flags.size:
            flags = self._comm.allreduce_sum(flags.astype(np.int32)) > 0
        return NonMatchCounts(self._comm.allreduce_sum(counts), flags)

    def _find_nearest_distances(
        self, dimension_count: int, query_indices: IndexArray
    ) -> Float64Array:
        parts = [
            np.full(len(block), np.inf)
            if source is None
            else compute_nearest_distances(self._backend, source, self._rule, block)
            for block, source in self._iterate_blocks(query_indices, dimension_count)
        ]
        return np.min(self._comm.allgather(np.concatenate(parts)), axis=0)

    def compute_result(self, dimension_count: int) -> Result:
        builder, metric = ResultBuilder(self._split, self._options), self._metric
        groups = builder.groups
        if len(groups.indices):
            groups = groups._replace(indices=groups.indices[self._gallery_indices])
        for query_indices in partition_queries(self._split.rule.count_positives(), groups):
            for block, source in self._iterate_blocks(query_indices, dimension_count):
                matches = self._pool_matches(source, block)
                count_non_matches = partial(self._count_non_matches, source, groups)
                if batch := count_before_matches(count_non_matches, matches, self._options.ties):
                    builder.add_batch(batch)
        result = builder.build_result(metric.unit)
        if not self._options.open_set_rates:
            return result
        find_nearest = partial(self._find_nearest_distances, dimension_count)
        return builder.add_open_set(
            result, find_nearest, metric.convert_to_output_unit, metric.unit
        )


def evaluate_shards(
    comm: Communicator, query: Shard, gallery: Shard | None, options: EvaluationOptions
) -> Result:
    """Return, on every process, the result of all shards joined in the order of their ranks."""
    shards = {"query": _validate_shard("query", query)}
    if gallery is not None:
        shards["gallery"] = _validate_shard("gallery", gallery)
    arrays = {name: x.embeddings for name, x in shards.items() if x.embeddings is not None}
    backend = get_backend(**arrays)
    validate_embeddings(METRICS[options.metric], **arrays)
    dimension_count = _check_shard_consistency(comm, shards, options)
    split = _encode_joined_labels(comm, shards, options)
    check_positives_exist(split)
    sides = shards["query"], shards.get("gallery", shards["query"])

    def evaluate_subset(
        query_indices: IndexArray | None, gallery_indices: IndexArray | None
    ) -> Result:
        evaluation = _ShardedEvaluation(
            comm, backend, *sides, split.select(query_indices, gallery_indices), options
        )
        return evaluation.compute_result(dimension_count)

    return run_trials(split, options, evaluate_subset)
