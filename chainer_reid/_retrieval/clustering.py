"""The sparse graph of Jaccard distances, and its clusters: pseudo-labels for unlabeled items."""

from __future__ import annotations

import numbers

import numpy as np
from scipy import sparse

from chainer_reid._backends import get_backend, validate_embeddings
from chainer_reid._core import csr, tuning
from chainer_reid._core.arrays import ArrayLike, HostArray, IndexArray, to_host, use_device
from chainer_reid._core.jit import jit_kernel
from chainer_reid._core.partition import split_by_size
from chainer_reid._core.row_reader import ArrayReader
from chainer_reid._core.threads import get_num_threads, map_parallel, raise_if_cancelled
from chainer_reid._core.validation import as_matrix, validate_positive_integer
from chainer_reid._distances.metrics import COSINE
from chainer_reid._distances.sources import SparseRows
from chainer_reid._retrieval.jaccard import VARIANTS, compute_jaccard_vectors

#: Rows of the graph in one task of the thread pool.
_BLOCK_ROWS = 1024


@jit_kernel
def _list_earlier_neighbors(
    vectors: SparseRows,
    row_indices: IndexArray,
    postings: SparseRows,
    start: int,
    stop: int,
    max_distance: float,
    pairs: HostArray,
    distances: HostArray,
) -> tuple[int, int]:
    """Write the pairs (item, earlier item) within ``max_distance``, until the outputs are full.

    Returns the first item that was not processed, and the number of pairs.
    """
    intersections, overlapping_items = np.zeros(stop), np.empty(stop + 1, np.uint32)
    pair_count = 0
    for item in range(start, stop):
        if pair_count + item > len(distances):
            return item, pair_count
        row, overlap_count = row_indices[item], np.uint64(0)
        for entry in range(vectors.offsets[row], vectors.offsets[row + 1]):
            column, value = vectors.indices[entry], vectors.values[entry]
            position = np.uint64(postings.offsets[column])
            # The item is in each of its own columns' postings, which ends this loop.
            while postings.indices[position] < item:
                other = np.uint32(postings.indices[position])
                overlapping_items[overlap_count] = other
                overlap_count += np.uint64(intersections[other] == 0)
                intersections[other] += min(value, postings.values[position])
                position += np.uint64(1)
        for other in overlapping_items[:overlap_count]:
            distance = max(1 - intersections[other] / (2 - intersections[other]), 0.0)
            intersections[other] = 0.0
            if distance <= max_distance:
                pairs[0, pair_count], pairs[1, pair_count] = item, other
                distances[pair_count] = distance
                pair_count += 1
    return stop, pair_count


def _list_pairs(
    embeddings: ArrayLike, k1: int, k2: int, max_distance: float
) -> list[tuple[HostArray, HostArray]]:
    """Return blocks of the lower triangle, as (2, pairs) indices and their distances."""
    with use_device(embeddings):
        reader = ArrayReader("embeddings", as_matrix("embeddings", embeddings))
        backend = get_backend(embeddings=reader.array)
        validate_embeddings(COSINE, embeddings=reader.array)
        device_vectors, row_indices, _ = compute_jaccard_vectors(
            backend, [reader], COSINE, k1, k2, VARIANTS["fastreid"]
        )
        vectors = SparseRows(*map(to_host, device_vectors))
    postings = get_backend(vectors=vectors.values).transpose_rows(vectors, row_indices)

    def list_block(block: slice) -> list[tuple[HostArray, HostArray]]:
        capacity, start, parts = block.stop + tuning.CHUNK_ELEMENTS // 8, block.start, []
        pairs, distances = np.empty((2, capacity), np.int32), np.empty(capacity)
        while start < block.stop:
            raise_if_cancelled()
            start, count = _list_earlier_neighbors(
                vectors, row_indices, postings, start, block.stop, max_distance, pairs, distances
            )
            parts.append((pairs[:, :count].copy(), distances[:count].copy()))
        return parts

    blocks = map_parallel(list_block, split_by_size(len(reader), _BLOCK_ROWS), get_num_threads())
    items = np.arange(len(reader), dtype=np.int32)
    parts = [part for block in blocks for part in block]
    mirrored = [(pairs[::-1], distances) for pairs, distances in parts]
    return [*parts, (np.array([items, items]), np.zeros(len(items))), *mirrored]


def _validate_distance(name: str, value: float) -> float:
    if not (isinstance(value, numbers.Real) and 0 < value < 1):
        raise ValueError(
            f"{name} must be above 0 and below 1, the Jaccard distance of items without a common "
            f"neighbor, not {value!r}"
        )
    return float(value)


def compute_jaccard_graph(
    embeddings: ArrayLike, k1: int = 30, k2: int = 6, max_distance: float = 0.6
) -> sparse.csr_matrix:
    """Compute the k-reciprocal Jaccard distances up to ``max_distance``, as a sparse matrix.

    They are the distances of :class:`KReciprocal` with ``lambda_=0`` and ``variant='fastreid'``,
    on rows of unit length, as in cluster-contrast and SpCL. Only pairs with a common neighbor are
    visited.

    Args:
        embeddings: (N, D). Only the directions of the rows matter.
        k1: The length of each neighbor list, the item itself included.
        k2: The number of neighbors, itself included, over which an item's vector is averaged.
        max_distance: The largest distance to store, above 0 and below 1.

    Returns:
        A symmetric (N, N) float64 matrix on the host, for ``DBSCAN(metric='precomputed')``. An
        absent entry is beyond ``max_distance``. Zeros, as on the diagonal, are stored explicitly.
        Each row is stored nearest first.

    Raises:
        ValueError: If an argument is out of range, or ``embeddings`` contains NaN or infinity.

    >>> graph = compute_jaccard_graph([[9, 0], [9, 1], [0, 9], [1, 9]], k1=2, k2=1)
    >>> graph[0].indices.tolist(), graph[0].data.round(3).tolist()
    ([0, 1], [0.0, 0.012])
    """
    k1, k2 = validate_positive_integer("k1", k1), validate_positive_integer("k2", k2)
    parts = _list_pairs(embeddings, k1, k2, _validate_distance("max_distance", max_distance))
    pairs, distances = map(np.hstack, zip(*parts))
    del parts
    graph = sparse.csr_matrix((distances, tuple(pairs)))
    csr.sort_lists(graph.data, graph.indices, graph.indptr)  # as scikit-learn expects
    graph.has_sorted_indices = graph.has_canonical_format = False
    return graph


def cluster_embeddings(
    embeddings: ArrayLike, eps: float = 0.6, min_samples: int = 4, *, k1: int = 30, k2: int = 6
) -> IndexArray:
    """Cluster with scikit-learn's DBSCAN on :func:`compute_jaccard_graph`.

    The defaults give the pseudo-labels of Dai et al., "Cluster Contrast for Unsupervised Person
    Re-Identification" (ACCV 2022).

    Args:
        embeddings: (N, D). Only the directions of the rows matter.
        eps: The largest Jaccard distance between neighbors, above 0 and below 1.
        min_samples: The number of neighbors, itself included, that makes an item a core point.
        k1: The length of each neighbor list, the item itself included.
        k2: The number of neighbors, itself included, over which an item's vector is averaged.

    Returns:
        (N,) int64 cluster indices from 0, on the host, with -1 for outliers.

    Raises:
        ValueError: If an argument is out of range, or ``embeddings`` contains NaN or infinity.

    >>> points = [[9, 0], [9, 1], [0, 9], [1, 9], [-9, -9]]
    >>> cluster_embeddings(points, min_samples=2, k1=2, k2=1).tolist()
    [0, 0, 1, 1, -1]
    """
    eps = _validate_distance("eps", eps)
    min_samples = validate_positive_integer("min_samples", min_samples)
    from sklearn.cluster import DBSCAN  # slow to import

    graph = compute_jaccard_graph(embeddings, k1, k2, eps)
    graph.data[:] = 0  # all are within eps, and no version of DBSCAN sorts equal values again
    labels = DBSCAN(eps=eps, min_samples=min_samples, metric="precomputed").fit_predict(graph)
    return labels.astype(np.int64, copy=False)
