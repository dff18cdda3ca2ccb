"""A source of distances restricted to some queries and gallery items, without a copy."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

from chainer_reid._core.arrays import IndexArray, select_indices
from chainer_reid._core.row_reader import ArrayReader, RowReader
from chainer_reid._distances.sources import (
    DistanceSource,
    EmbeddingSource,
    MatrixSource,
    RerankedSource,
)


def _select_rows(reader: RowReader, indices: IndexArray | None) -> ArrayReader:
    reader = cast(ArrayReader, reader)  # a user's array always has this kind of reader
    if indices is None:
        return reader
    return ArrayReader(reader.name, reader.array, reader.get_array_indices(indices))


def select_source(
    source: DistanceSource, query_indices: IndexArray | None, gallery_indices: IndexArray | None
) -> DistanceSource:
    """Return the source of these rows and columns. None selects all."""
    if isinstance(source, MatrixSource):
        columns = source.column_indices
        columns = gallery_indices if columns is None else select_indices(columns, gallery_indices)
        return MatrixSource(_select_rows(source.matrix, query_indices), columns)
    base = source.base if isinstance(source, RerankedSource) else source
    query = _select_rows(base.query, query_indices)
    base = EmbeddingSource(query, _select_rows(base.gallery, gallery_indices), base.metric)
    if not isinstance(source, RerankedSource):
        return base
    return replace(
        source,
        base=base,
        query_vector_indices=select_indices(source.query_vector_indices, query_indices),
        gallery_vector_indices=select_indices(source.gallery_vector_indices, gallery_indices),
        normalizers=select_indices(source.normalizers, query_indices),
    )
