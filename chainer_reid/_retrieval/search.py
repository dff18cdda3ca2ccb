"""Exact nearest-neighbor search."""

from __future__ import annotations

import math

import numpy as np

from chainer_reid._backends import get_backend
from chainer_reid._core.arrays import Array, ArrayLike, use_device
from chainer_reid._core.progress import show_progress
from chainer_reid._core.row_reader import ArrayReader
from chainer_reid._core.validation import as_embeddings, check_choice, validate_positive_integer
from chainer_reid._distances.metrics import METRICS
from chainer_reid._distances.sources import DistanceSource, EmbeddingSource, convert_to_output_unit
from chainer_reid._retrieval.reranking import KReciprocal, build_reranked_source, check_rerank
from chainer_reid.protocols.builders import build_leave_one_out_rule


def search(
    query: ArrayLike,
    gallery: ArrayLike,
    k: int,
    *,
    metric: str = "sqeuclidean",
    rerank: KReciprocal | None = None,
) -> tuple[Array, Array]:
    """Find each query's ``k`` nearest gallery items, exactly. Ties go to the lower index.

    Args:
        query: Embeddings, (N, D), in any container that :func:`evaluate` takes.
        gallery: Embeddings, (M, D). A memory-mapped gallery is streamed. With None, each query's
            gallery is the M = N - 1 other queries, and the indices are rows of ``query``.
        k: The number of neighbors, at least 1. A smaller gallery is returned whole.
        metric: The name of a distance that :func:`evaluate` defines.
        rerank: A :class:`KReciprocal`, to search by the re-ranked distance.

    Returns:
        The float64 distances and the gallery indices, nearest first, each (N, min(k, M)). They are
        CuPy arrays if an input is on a GPU, and NumPy arrays otherwise.

    Raises:
        ValueError: If an argument is invalid, or an embedding contains NaN or infinity.

    >>> search([[0.0], [9.0]], [[1.0], [4.0], [7.0]], k=2)
    (array([[ 1., 16.],
           [ 4., 25.]]), array([[0, 1],
           [2, 1]]))
    """
    k = validate_positive_integer("k", k)
    check_choice("metric", metric, METRICS)
    check_rerank(rerank, METRICS[metric])
    is_leave_one_out = gallery is None
    with use_device(query, gallery):
        query, gallery = as_embeddings(query, gallery)
        backend = get_backend(query=query, gallery=gallery)
        query_reader = ArrayReader("query", query)
        gallery_reader = query_reader if is_leave_one_out else ArrayReader("gallery", gallery)
        base = EmbeddingSource(query_reader, gallery_reader, METRICS[metric])
        backend.validate_source(base, allow_deferral=rerank is None)
        k = min(k, len(gallery) - is_leave_one_out)
        if k == 0:
            return backend.xp.empty((1, 0)), backend.xp.empty((1, 0), np.int64)
        source: DistanceSource = (
            base if rerank is None else build_reranked_source(backend, base, rerank)
        )
        rule = build_leave_one_out_rule(len(query)) if is_leave_one_out else None
        with show_progress("searching", math.prod(source.shape)):
            distances, gallery_indices = backend.select_top_k(source, rule, k)
        return convert_to_output_unit(source, distances), gallery_indices
