"""Means of embeddings: over a group such as a tracklet, or over each row's nearest neighbors."""

from __future__ import annotations

import math
import numbers

import numpy as np

from chainer_reid._backends import get_backend, validate_embeddings
from chainer_reid._core import csr, tuning
from chainer_reid._core.arrays import (
    Array,
    ArrayLike,
    Float64Array,
    HostArray,
    IndexArray,
    get_array_module,
    get_float_dtype,
    import_array,
    to_host,
    use_device,
)
from chainer_reid._core.labels import as_labels
from chainer_reid._core.partition import split_by_size
from chainer_reid._core.validation import (
    as_embeddings,
    as_matrix,
    check_length,
    validate_positive_integer,
)
from chainer_reid._distances.metrics import COSINE
from chainer_reid._retrieval.search import search


def _average_lists(
    array: Array, offsets: IndexArray, indices: IndexArray, weights: Float64Array | None = None
) -> Array:
    """Return the mean of the weighted rows in each CSR list, summed in float64 in list order."""
    xp, lengths = get_array_module(array), np.diff(offsets)
    means = xp.empty((len(lengths), array.shape[1]), get_float_dtype(array.dtype))
    longest_first = np.argsort(-lengths, kind="stable")
    for block in split_by_size(len(lengths), tuning.CHUNK_ELEMENTS // array.shape[1]):
        lists = longest_first[block]
        sums = xp.zeros((len(lists), array.shape[1]))
        for position in range(lengths[lists[0]]):
            entries = offsets[lists[lengths[lists] > position]] + position
            rows = array[xp.asarray(indices[entries])]
            if weights is not None:
                rows = rows * xp.asarray(weights[entries, None])
            sums[: len(entries)] += rows
        means[xp.asarray(lists)] = sums / xp.asarray(lengths[lists, None])
    return means


def _index_groups(groups: ArrayLike) -> tuple[HostArray, IndexArray]:
    """Return the distinct labels, or rows of labels, and each item's index among them."""
    if getattr(groups, "ndim", 1) != 2:
        return np.unique(as_labels("groups", groups), return_inverse=True)
    table = np.asarray(to_host(import_array(groups)))
    codes = np.column_stack([_index_groups(column)[1] for column in table.T])
    _, first_rows, indices = np.unique(codes, return_index=True, return_inverse=True, axis=0)
    return table[first_rows], indices.ravel()


def pool_embeddings(embeddings: ArrayLike, groups: ArrayLike) -> tuple[Array, HostArray]:
    """Average the embeddings of each group: a tracklet, or the images of a multi-query.

    Args:
        embeddings: (N, D), in any container that :func:`evaluate` takes.
        groups: (N,) integers or strings, or an (N, K) array or DataFrame whose equal rows form a
            group, such as ``numpy.column_stack([ids, cams])``.

    Returns:
        The (G, D) means, not normalized, on the device of ``embeddings``; and the label, or row
        of labels, of each group, in ascending order, on the host.

    Raises:
        ValueError: If the lengths differ, a label is invalid, or an embedding is not finite.

    >>> pooled, group_ids = pool_embeddings([[1.0], [5.0], [2.0]], ["b", "a", "b"])
    >>> pooled.tolist(), group_ids.tolist()
    ([[5.0], [1.5]], ['a', 'b'])
    """
    with use_device(embeddings):
        array = as_matrix("embeddings", embeddings)
        group_ids, indices = _index_groups(groups)
        check_length("groups", indices, len(array), f"embeddings has {len(array)} rows")
        validate_embeddings(COSINE, embeddings=array)
        offsets = csr.compute_offsets(np.bincount(indices))
        return _average_lists(array, offsets, indices.argsort(kind="stable")), group_ids


def expand_queries(
    query: ArrayLike, gallery: ArrayLike, k: int = 5, alpha: float = 3.0, iteration_count: int = 1
) -> tuple[Array, Array | None]:
    r"""Replace each embedding by a weighted mean of its neighbors, as FastReID's AQE does.

    .. math:: x' = \frac{1}{k} \sum_{y \in N_k(x)} \cos(x, y)^\alpha \, y

    :math:`N_k(x)` are the ``k`` nearest rows by cosine among the queries and the gallery, itself
    included. The weights are from Radenovic et al., "Fine-tuning CNN Image Retrieval with No Human
    Annotation" (TPAMI 2019).

    Args:
        query: Embeddings, (N, D).
        gallery: Embeddings, (M, D), or None to expand one set.
        k: The number of neighbors, at least 1. It is limited to N + M.
        alpha: The exponent, at least 0. Unless it is an integer, a negative cosine counts as 0.
        iteration_count: The number of times that the expansion is applied, at least 1.

    Returns:
        The new (N, D) queries, and the new (M, D) gallery or None. They are not normalized, and
        are CuPy arrays if an input is on a GPU.

    Raises:
        ValueError: If an argument is out of range, or an embedding contains NaN or infinity.

    >>> expand_queries([[2.0, 0.0]], [[4.0, 0.0], [0.0, 1.0]], k=2)[0].tolist()
    [[3.0, 0.0]]
    """
    k = validate_positive_integer("k", k)
    iteration_count = validate_positive_integer("iteration_count", iteration_count)
    if not (isinstance(alpha, numbers.Real) and 0 <= alpha < math.inf):
        raise ValueError(f"alpha must be a finite number of at least 0, not {alpha!r}")
    with use_device(query, gallery):
        names = ["query"] if gallery is None else ["query", "gallery"]
        arrays = dict(zip(names, as_embeddings(query, gallery)))
        validate_embeddings(COSINE, **arrays)
        xp, query_count = get_backend(**arrays).xp, len(arrays["query"])
        rows = xp.concatenate([xp.asarray(array) for array in arrays.values()])
        for _ in range(iteration_count):
            distances, indices = map(to_host, search(rows, rows, k, metric="cosine"))
            cosines = np.maximum(1 - distances.ravel(), -1 if float(alpha).is_integer() else 0)
            offsets = np.arange(len(rows) + 1) * indices.shape[1]
            rows = _average_lists(rows, offsets, indices.ravel(), cosines ** float(alpha))
        return rows[:query_count], None if gallery is None else rows[query_count:]
