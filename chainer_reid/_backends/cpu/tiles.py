"""Tiles: bounds on a block of distances. There is one tile iterator for each kind of source."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from chainer_reid._backends.cpu.kernels.scans import Terms, TileArrays
from chainer_reid._core.arrays import Float32Array, Float64Array, IndexArray

NO_INDICES = np.empty(0, np.int64)


def create_zero_terms(length: int) -> Terms:
    """Return the terms for values that are exact distances, rounded once."""
    zeros = np.zeros(length, np.float32)
    return zeros, zeros


@dataclass
class Tile:
    """Entry (i, j) obeys the inequality of ``_distances/screening.py``."""

    rows: IndexArray  #: its rows, among the queries that the tiles were requested for
    gallery_range: slice
    values: Float32Array  #: it may have further rows and columns, which are padding
    row_terms: Terms
    column_terms: Terms
    #: For each column, an earlier or the same one with equal distances. None if there are none.
    representative_indices: IndexArray | None = None
    #: A reduction adds each row's pairs that narrower bounds could have decided.
    ambiguous_counts: IndexArray = field(init=False)

    def __post_init__(self) -> None:
        self.ambiguous_counts = np.zeros(len(self.rows), np.int64)

    @property
    def column_count(self) -> int:
        return self.gallery_range.stop - self.gallery_range.start

    def get_arrays(self) -> TileArrays:
        representatives = self.representative_indices
        return TileArrays(
            self.values,
            self.row_terms,
            self.column_terms,
            self.rows,
            self.gallery_range.start,
            NO_INDICES if representatives is None else representatives,
            self.ambiguous_counts,
        )

    @property
    def entry_count(self) -> int:
        return len(self.rows) * self.column_count


class TileSource(ABC):
    """The distances of a source, which are never held all at once."""

    shape: tuple[int, int]
    cost_per_pair: int = 1  #: in multiply-adds of a matrix product
    has_exact_tiles = False  #: whether a tile's values are the exact distances
    is_symmetric = False  #: whether it has ``iterate_symmetric_tiles``
    uses_blas = False

    @property
    def distance_scale(self) -> float:
        """The power of two by which tiles are scaled."""
        return 1.0

    def scale_distances(self, distances: Float64Array) -> Float32Array:
        with np.errstate(over="ignore"):
            return (distances * self.distance_scale).astype(np.float32)

    @abstractmethod
    def validate(self, allow_deferral: bool, thread_count: int) -> None:
        """See ``Backend.validate_source``."""

    @abstractmethod
    def compute_pair_distances(
        self, query_indices: IndexArray, gallery_indices: IndexArray
    ) -> Float64Array:
        """Return the exact distance of each pair."""

    @abstractmethod
    def iterate_tiles(self, query_indices: IndexArray, gallery_range: slice) -> Iterator[Tile]:
        """Cover the block with tiles. Their memory is reused."""

    def iterate_symmetric_tiles(
        self, blocks: list[slice], block_index: int
    ) -> Iterator[tuple[int, Tile]]:
        """Cover the pairs of ``blocks[block_index]`` with itself and half of the other blocks.

        Both orders of a pair are covered. Each tile comes with the index of the block that its
        rows are in.
        """
        raise NotImplementedError
