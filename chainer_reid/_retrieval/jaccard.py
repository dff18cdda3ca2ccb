"""Sparse neighborhood vectors, whose overlap gives the Jaccard distance of k-reciprocal sets."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from chainer_reid._backends.interface import Backend, Neighbors
from chainer_reid._core import csr
from chainer_reid._core.arrays import Array, Float64Array, IndexArray, to_host
from chainer_reid._core.progress import show_progress
from chainer_reid._core.row_reader import ArrayReader, ConcatenatedReader, RowReader
from chainer_reid._distances.metrics import COSINE_KERNEL, INNER_PRODUCT, SQUARED_EUCLIDEAN, Metric
from chainer_reid._distances.sources import EmbeddingSource, SparseRows

#: A weight stays positive, because the kernels treat a sum of 0 as no overlap.
_MAX_WEIGHT_EXPONENT = 600.0


class Variant(NamedTuple):
    """How one published implementation differs from the others."""

    #: Whether a neighbor list has ``k1`` entries in all, instead of ``k1`` beside the item itself.
    counts_self: bool
    #: Whether each item's distances are divided by their maximum.
    is_normalized: bool
    exponent: int = 1  #: of the normalized distance


VARIANTS = {
    "zhong": Variant(counts_self=False, is_normalized=True),
    "torchreid": Variant(counts_self=False, is_normalized=True, exponent=2),
    "fastreid": Variant(counts_self=True, is_normalized=False),
}


class JaccardVectors(NamedTuple):
    vectors: SparseRows
    vector_indices: IndexArray  #: the row of each item in ``vectors``
    normalizers: Float64Array  #: each item's largest distance, or 1 if that is 0 or not used


def _reorder_rows(readers: list[RowReader], order: IndexArray) -> RowReader:
    reader = readers[0]
    if len(readers) == 1 and isinstance(reader, ArrayReader):  # the kernels read it in place
        return ArrayReader(reader.name, reader.array, reader.get_array_indices(order))
    return ConcatenatedReader(readers, order)


def _sort_by_content(backend: Backend, readers: list[RowReader]) -> tuple[RowReader, IndexArray]:
    """Return the rows in an order that depends only on their values, and where each one is.

    Neighbor lists break ties by index, so this makes the result independent of the items' order.
    Equal rows get the same index. The sort key is a fixed random projection.
    """
    direction = np.random.RandomState(0).uniform(-1, 1, (1, readers[0].dimension_count))
    direction_reader = ArrayReader("direction", direction.astype(np.float32))
    product, squared = (
        metric._replace(max_abs_coordinate=math.inf)
        for metric in (INNER_PRODUCT, SQUARED_EUCLIDEAN)
    )
    projections = []
    for reader in readers:
        indices = np.arange(len(reader), dtype=np.int64)
        source = EmbeddingSource(direction_reader, reader, product)
        projections.append(to_host(backend.compute_pair_distances(source, 0 * indices, indices)))
    keys = np.concatenate(projections)
    order = keys.argsort()
    items, representatives = _reorder_rows(readers, order), np.arange(len(order))
    tied = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
    if len(tied):
        source = EmbeddingSource(items, items, squared)
        is_duplicate = to_host(backend.compute_pair_distances(source, tied, tied + 1)) == 0
        representatives[tied[is_duplicate] + 1] = 0
    indices = np.empty(len(order), np.int64)
    indices[order] = np.maximum.accumulate(representatives)
    return items, indices


def _look_up_distances(
    backend: Backend, source: EmbeddingSource, neighbors: Neighbors, rows: Array, columns: Array
) -> Array:
    """Return the distances of these pairs, and compute only those that are not neighbors."""
    xp, (item_count, k) = backend.xp, neighbors.gallery_indices.shape
    if xp is not np:  # there, selecting the missing pairs would cost more than computing all
        return backend.compute_pair_distances(source, rows, columns)
    items = np.arange(item_count)[:, None]
    order = (neighbors.gallery_indices.argsort(axis=1) + items * k).ravel()
    keys = (neighbors.gallery_indices + items * item_count).ravel()[order]
    positions = np.minimum(keys.searchsorted(rows * item_count + columns), len(keys) - 1)
    distances = neighbors.distances.ravel()[order[positions]]
    missing = np.flatnonzero(keys[positions] != rows * item_count + columns)
    distances[missing] = backend.compute_pair_distances(source, rows[missing], columns[missing])
    return distances


def compute_jaccard_vectors(
    backend: Backend, readers: list[RowReader], metric: Metric, k1: int, k2: int, variant: Variant
) -> JaccardVectors:
    """Return the vectors of the validated rows of all ``readers``, one after another."""
    items, vector_indices = _sort_by_content(backend, readers)
    xp, source, item_count = backend.xp, EmbeddingSource(items, items, metric), len(items)
    max_size = min(k1, item_count) if variant.counts_self else item_count
    size, half_size, k2 = (min(k, max_size) for k in (k1 + 1, round(k1 / 2) + 1, k2))
    with show_progress("re-ranking", item_count**2):
        if variant.is_normalized:
            neighbors, normalizers = backend.select_top_k_and_max(source, max(size, k2))
            normalizers = xp.where(normalizers == 0, 1.0, normalizers)
        else:
            neighbors = backend.select_top_k(source, None, max(size, k2))
            normalizers = xp.ones(item_count)
    offsets, indices = backend.expand_reciprocal_sets(neighbors.gallery_indices, size, half_size)
    rows = csr.compute_list_indices(offsets)
    distances = _look_up_distances(backend, source, neighbors, rows, indices.astype(np.int64))
    # The host takes the exponential, because a GPU's would round differently.
    exponents = to_host(distances / normalizers[rows]) ** variant.exponent
    if not variant.is_normalized and metric.kernel_id == COSINE_KERNEL:
        exponents *= 2  # the squared distance between unit rows
    weights = np.exp(-np.minimum(exponents, _MAX_WEIGHT_EXPONENT))
    totals = xp.asarray(np.bincount(to_host(rows), weights, item_count))
    vectors = SparseRows(offsets, indices, xp.asarray(weights) / totals[rows])
    del rows, distances, exponents, weights  # the averaged vectors are the peak of memory
    if k2 > 1:
        vectors = backend.average_rows(vectors, neighbors.gallery_indices[:, :k2])
    return JaccardVectors(vectors, vector_indices, to_host(normalizers)[vector_indices])
