"""A gallery that is quantized once, and then searched many times."""

from __future__ import annotations

import math
import numbers
import threading
from typing import NamedTuple

import numpy as np

from chainer_reid._backends import get_backend, validate_embeddings
from chainer_reid._backends.interface import Backend
from chainer_reid._core.arrays import (
    Array,
    ArrayLike,
    get_array_module,
    get_float_dtype,
    to_host,
    use_device,
)
from chainer_reid._core.row_reader import ArrayReader
from chainer_reid._core.validation import (
    as_matrix,
    check_choice,
    check_dimension_counts,
    validate_positive_integer,
)
from chainer_reid._distances.metrics import METRICS
from chainer_reid._distances.sources import EmbeddingSource, PreparedGallery

#: When the storage is full, it grows by this factor.
_GROWTH_FACTOR = 1.5


class _Snapshot(NamedTuple):
    """What one search reads. An addition writes only beyond ``row_count``, or to new storage."""

    storage: Array
    row_count: int
    prepared: PreparedGallery


class GalleryIndex:
    """An exact index for repeated searches. It gives the results of :func:`chainer_reid.search`.

    It keeps a copy of the embeddings, and their screening operand: int8 where the CPU has an
    integer product for them, and float16 on a GPU. A read-only memory-mapped gallery is not copied
    until the first :meth:`add`. Any number of threads may search, also while one adds. ``len()``
    gives the number of rows. An index cannot be pickled; store the embeddings instead.

    Args:
        gallery: Embeddings, (M, D), with M at least 1. The index is on their device.
        metric: The name of a distance that :func:`evaluate` defines.

    Raises:
        ValueError: If an argument is invalid, or ``gallery`` contains NaN or infinity.

    >>> index = GalleryIndex([[1.0], [4.0]], metric="euclidean")
    >>> index.add([[7.0]])
    >>> index.search([[9.0]], k=2)
    (array([[2., 5.]]), array([[2, 1]]))
    >>> index.search_radius([[0.0], [5.0]], max_distance=2)
    (array([0, 1, 3]), array([1., 1., 2.]), array([0, 1, 2]))
    """

    def __init__(self, gallery: ArrayLike, metric: str = "sqeuclidean") -> None:
        check_choice("metric", metric, METRICS)
        self._metric, self._lock = METRICS[metric], threading.Lock()
        with use_device(gallery):
            rows = self._validate_rows("gallery", gallery)
            is_immutable = isinstance(gallery, np.memmap) and gallery.mode == "r"
            dtype = rows.dtype if is_immutable else self._choose_dtype(rows)
            self._snapshot = self._prepare(
                rows.astype(dtype, "C", copy=not is_immutable), len(rows)
            )

    def __len__(self) -> int:
        return self._snapshot.row_count

    def _choose_dtype(self, *arrays: Array) -> np.dtype:
        """Return a dtype that holds every value exactly, and that the kernels read in place."""
        dtype = np.result_type(*(array.dtype for array in arrays))
        return dtype if self._metric.required_dtype else get_float_dtype(dtype)

    def _validate_rows(self, name: str, value: ArrayLike) -> Array:
        rows = as_matrix(name, value)
        check_dimension_counts({name: rows.shape})
        validate_embeddings(self._metric, **{name: rows})
        return rows

    def _prepare(self, storage: Array, row_count: int) -> _Snapshot:
        reader = ArrayReader("gallery", storage[:row_count])
        prepared = get_backend(gallery=storage).prepare_gallery(reader, self._metric, len(storage))
        prepared.add_rows(reader, 0)
        return _Snapshot(storage, row_count, prepared)

    def add(self, embeddings: ArrayLike) -> None:
        """Append rows, which get the next indices. After an error, the index is unchanged.

        Args:
            embeddings: (N, D). They are copied to the index's device.

        Raises:
            ValueError: If ``embeddings`` has another D, or contains NaN or infinity.
        """
        with self._lock, use_device(self._snapshot.storage):
            storage, start, prepared = self._snapshot
            rows, xp = self._validate_rows("embeddings", embeddings), get_array_module(storage)
            check_dimension_counts(
                {"embeddings": rows.shape, "the index": (start, storage.shape[1])}
            )
            get_backend(embeddings=rows, index=storage)  # raises if they are on two GPUs
            stop, dtype = start + len(rows), self._choose_dtype(storage, rows)
            rows = to_host(rows) if xp is np else xp.asarray(rows)
            if stop <= len(storage) and dtype == storage.dtype:
                storage[start:stop] = rows
                prepared.add_rows(ArrayReader("gallery", storage[:stop]), start)
                self._snapshot = _Snapshot(storage, stop, prepared)
                return
            # Growing also chooses the center again, from all rows.
            grown = xp.empty((math.ceil(stop * _GROWTH_FACTOR), storage.shape[1]), dtype)
            grown[:start], grown[start:stop] = storage[:start], rows
            self._snapshot = self._prepare(grown, stop)

    def _build_source(self, query: ArrayLike) -> tuple[Backend, EmbeddingSource]:
        (storage, row_count, prepared), query = self._snapshot, as_matrix("query", query)
        check_dimension_counts({"query": query.shape, "the index": (row_count, storage.shape[1])})
        if get_array_module(storage) is np:
            query = to_host(query)
        backend = get_backend(query=query, index=storage)
        gallery = ArrayReader("gallery", storage[:row_count])
        source = EmbeddingSource(ArrayReader("query", query), gallery, self._metric, prepared)
        backend.validate_source(source)
        return backend, source

    def search(self, query: ArrayLike, k: int) -> tuple[Array, Array]:
        """Find each query's ``k`` nearest rows. Ties go to the lower index.

        Args:
            query: Embeddings, (N, D).
            k: The number of neighbors, at least 1. A smaller gallery is returned whole.

        Returns:
            The float64 distances and the indices, nearest first, each (N, min(k, M)), on the
            index's device.

        Raises:
            ValueError: If ``k`` is invalid, or ``query`` has another D, NaN or infinity.
        """
        k = validate_positive_integer("k", k)
        with use_device(self._snapshot.storage):
            backend, source = self._build_source(query)
            distances, indices = backend.select_top_k(source, None, min(k, source.shape[1]))
            return self._metric.convert_to_output_unit(distances), indices

    def search_radius(self, query: ArrayLike, max_distance: float) -> tuple[Array, Array, Array]:
        """Find every row whose distance from a query is at most ``max_distance``.

        Args:
            query: Embeddings, (N, D).
            max_distance: The inclusive limit, in the metric's unit, as :meth:`search` reports it.

        Returns:
            CSR lists ``(offsets, distances, indices)``, nearest first, on the index's device.
            ``offsets`` is (N + 1,), and query i has the entries ``offsets[i]:offsets[i + 1]``.

        Raises:
            ValueError: If ``max_distance`` is NaN, or ``query`` has another D, NaN or infinity.
        """
        if not isinstance(max_distance, numbers.Real) or math.isnan(max_distance):
            raise ValueError(f"max_distance must be a number, not {max_distance!r}")
        radius = self._metric.convert_limit(float(max_distance))
        with use_device(self._snapshot.storage):
            backend, source = self._build_source(query)
            offsets, distances, indices = backend.select_within_radius(source, None, radius)
            return offsets, self._metric.convert_to_output_unit(distances), indices
