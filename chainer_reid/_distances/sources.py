"""The three sources of query-by-gallery distances. Each is data that a back end reduces."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Union

from chainer_reid._core.arrays import Array, Float64Array, IndexArray
from chainer_reid._core.row_reader import ArrayReader, RowReader
from chainer_reid._distances.metrics import Metric


class PreparedGallery(Protocol):
    """A back end's screening operand of a gallery, kept between reductions."""

    def add_rows(self, gallery: ArrayReader, start: int) -> None:
        """Prepare the validated rows from ``start`` on. Reductions over earlier rows may go on."""


@dataclass(frozen=True, eq=False)
class EmbeddingSource:
    """The distances between two sets of embeddings, which may be the same reader."""

    query: RowReader
    gallery: RowReader
    metric: Metric
    prepared_gallery: PreparedGallery | None = None  #: it implies that the gallery is validated

    def __post_init__(self) -> None:
        for reader in self.query, self.gallery:
            if reader.dtype != (self.metric.required_dtype or reader.dtype):
                raise ValueError(
                    f"metric={self.metric.name!r} needs {self.metric.required_dtype} rows from "
                    f"numpy.packbits(bits, axis=1), but the embeddings' dtype is {reader.dtype}"
                )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.query), len(self.gallery)

    @property
    def unit(self) -> str:
        return self.metric.unit


@dataclass(frozen=True, eq=False)
class MatrixSource:
    """The rows of a user's distance matrix, at the columns ``column_indices`` (all, if None)."""

    matrix: ArrayReader
    column_indices: IndexArray | None = None

    unit = "given distance"

    @property
    def shape(self) -> tuple[int, int]:
        indices = self.column_indices
        return len(self.matrix), self.matrix.dimension_count if indices is None else len(indices)


class SparseRows(NamedTuple):
    """A square CSR matrix whose rows have ascending indices."""

    offsets: Array  #: int64 (N + 1,)
    indices: Array  #: int32
    values: Array  #: float64


@dataclass(frozen=True, eq=False)
class RerankedSource:
    """``(1 - weight) * jaccard + weight * (base / normalizers[query]) ** exponent``.

    With ``s`` the sum of the minima of two rows of ``jaccard_vectors``, ``jaccard`` is
    ``max(0, 1 - s / (2 - s))``.
    """

    base: EmbeddingSource
    jaccard_vectors: SparseRows  #: on the back end's device
    query_vector_indices: IndexArray
    gallery_vector_indices: IndexArray
    normalizers: Float64Array  #: positive, one for each query
    weight: float
    exponent: int = 1  #: 1 or 2
    max_normalized_distance: float = 1.0  #: at least 1, and at least ``base / normalizers``

    unit = "re-ranked distance"

    @property
    def shape(self) -> tuple[int, int]:
        return self.base.shape


DistanceSource = Union[EmbeddingSource, MatrixSource, RerankedSource]


def convert_to_output_unit(source: DistanceSource, distances: Array) -> Array:
    if isinstance(source, EmbeddingSource):
        return source.metric.convert_to_output_unit(distances)
    return distances
