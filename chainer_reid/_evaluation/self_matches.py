"""Detection of queries that are also in the gallery, where each would be its own best match."""

from __future__ import annotations

import math

import numpy as np

from chainer_reid._backends.interface import Backend
from chainer_reid._core import csr
from chainer_reid._core.arrays import IndexArray, to_host
from chainer_reid._distances.metrics import SQUARED_EUCLIDEAN
from chainer_reid._distances.sources import EmbeddingSource, MatrixSource
from chainer_reid._evaluation.match_ranks import partition_queries
from chainer_reid.protocols.builders import EncodedSplit

#: With fewer queries or coordinates in all, it may be a coincidence that each has a duplicate.
_MIN_SUBSET_QUERIES = 8
_MIN_SUBSET_COORDINATES = 64

#: Rows and columns that are compared to test a matrix for symmetry.
_SYMMETRY_SAMPLE_SIZE = 64


def _has_equal_labels(split: EncodedSplit) -> bool:
    query, gallery = split.query, split.gallery
    if not np.array_equal(query.ids, gallery.ids):
        return False
    return query.cams is None or bool((query.cams == gallery.cams).all())


def _list_duplicates(
    backend: Backend, source: EmbeddingSource, split: EncodedSplit, query_indices: IndexArray
) -> tuple[IndexArray, IndexArray]:
    """Return the pairs that have the same id, camera and embedding."""
    starts, stops, indices = split.rule.positives
    lengths = stops[query_indices] - starts[query_indices]
    queries = np.repeat(query_indices, lengths)
    gallery_indices = indices[csr.concatenate_ranges(starts[query_indices], lengths)]
    is_duplicate = to_host(backend.compute_pair_distances(source, queries, gallery_indices)) == 0
    if split.query.cams is not None and split.gallery.cams is not None:
        is_duplicate &= split.query.cams[queries] == split.gallery.cams[gallery_indices]
    return queries[is_duplicate], gallery_indices[is_duplicate]


def find_own_rows(
    backend: Backend, source: EmbeddingSource, split: EncodedSplit
) -> IndexArray | None:
    """Return each query's index in the gallery, if the gallery is, or contains, the queries."""
    query_count, gallery_count = source.shape
    has_cams, is_same_size = split.query.cams is not None, query_count == gallery_count
    is_large = (
        query_count >= _MIN_SUBSET_QUERIES
        and query_count * source.query.dimension_count >= _MIN_SUBSET_COORDINATES
    )
    # The camera rule ignores a query's own row already, so a subset needs no more.
    if not split.has_ids or not (is_same_size or (is_large and not has_cams)):
        return None
    metric = SQUARED_EUCLIDEAN._replace(max_abs_coordinate=math.inf)
    source = EmbeddingSource(source.query, source.gallery, metric)
    queries = np.arange(query_count, dtype=np.int64)
    if not len(_list_duplicates(backend, source, split, queries[:1])[0]):
        return None
    within_queries = EmbeddingSource(source.query, source.query, metric)
    if not to_host(backend.compute_pair_distances(within_queries, 0 * queries, queries)).any():
        return None  # a collapsed model makes any two sets equal
    if (
        _has_equal_labels(split)
        and not to_host(backend.compute_pair_distances(source, queries, queries)).any()
    ):
        return queries
    own_indices, duplicate_counts = np.full(query_count, -1), np.zeros(gallery_count, np.int64)
    for batch in partition_queries(split.rule.count_positives()):
        duplicate_queries, duplicate_indices = _list_duplicates(backend, source, split, batch)
        own_indices[duplicate_queries[::-1]] = duplicate_indices[::-1]
        duplicate_counts += np.bincount(duplicate_indices, minlength=gallery_count)
    if own_indices.min() < 0:
        return None
    if is_same_size and duplicate_counts.all():
        has_equal_ids = np.array_equal(np.sort(split.query.ids), np.sort(split.gallery.ids))
        return own_indices if has_equal_ids else None
    # Short codes also give every query a duplicate, but mostly more than one.
    has_one_each = duplicate_counts.sum() < 1.1 * query_count
    return own_indices if is_large and not has_cams and has_one_each else None


def find_own_columns(
    backend: Backend, source: MatrixSource, split: EncodedSplit
) -> IndexArray | None:
    """Return each query's column, if the matrix is that of one set against itself."""
    size = len(split.query)
    if size < 3 or not _has_equal_labels(split):
        return None
    sample = np.unique(np.linspace(0, size - 1, _SYMMETRY_SAMPLE_SIZE).astype(np.int64))
    rows, columns = (sample[indices] for indices in np.triu_indices(len(sample), 1))
    upper, lower = (
        to_host(backend.compute_pair_distances(source, *pairs)) / 2  # so no difference overflows
        for pairs in ((rows, columns), (columns, rows))
    )
    # A matrix product in float16 or TF32 is symmetric only up to its rounding.
    return np.arange(size) if abs(upper - lower).max() < 0.005 * np.ptp(upper) else None
