"""What a back end implements, and the records that cross that boundary.

Every result is exact: it equals that of the float64 distances which docs/engine.md defines. An
``Array`` result is on the back end's device, and an ``Array`` argument may also be on the host.
"""

from __future__ import annotations

from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np

from chainer_reid._core import csr
from chainer_reid._core.arrays import Array, BoolArray, Float64Array, IndexArray, to_host
from chainer_reid._core.row_reader import ArrayReader
from chainer_reid._distances.metrics import Metric
from chainer_reid._distances.sources import (
    DistanceSource,
    EmbeddingSource,
    PreparedGallery,
    SparseRows,
)
from chainer_reid.protocols.pair_rule import PairRule


class BinEdges(NamedTuple):
    """For query ``query_indices[i]``, the edges ``starts[i]:stops[i]``, in ascending order.

    An edge's bin holds the pairs that are ranked before it, but not before the previous edge.
    Queries may share their edges, and then share their counts. Entries may be unused.
    """

    query_indices: IndexArray  #: ascending
    starts: Array
    stops: Array
    distances: Array
    #: A pair at an edge's distance precedes it if its gallery index is lower. With None, always.
    gallery_indices: Array | None = None

    def compact(self) -> BinEdges:
        """Return unshared edges on the host, without unused entries or queries that have none."""
        starts, lengths = to_host(self.starts), to_host(self.stops) - to_host(self.starts)
        used = csr.concatenate_ranges(starts, lengths)
        offsets = csr.compute_offsets(lengths[lengths > 0])
        return BinEdges(
            self.query_indices[lengths > 0],
            offsets[:-1],
            offsets[1:],
            to_host(self.distances)[used],
            None if self.gallery_indices is None else to_host(self.gallery_indices)[used],
        )


def create_shared_edges(query_count: int, distances: Float64Array) -> BinEdges:
    """Return edges that pool the pairs of all queries."""
    starts, stops = np.zeros(query_count, np.int64), np.full(query_count, len(distances), np.int64)
    return BinEdges(np.arange(query_count, dtype=np.int64), starts, stops, distances)


class Groups(NamedTuple):
    """A partition of the gallery."""

    indices: IndexArray  #: the group of each gallery item
    group_count: int
    #: If set, no bin is counted by group: the groups in each query's first bin are flagged instead.
    is_first_bin_only: bool = False

    @property
    def counters_per_bin(self) -> int:
        return 1 if self.is_first_bin_only else self.group_count

    @property
    def flags_per_query(self) -> int:
        return self.group_count if self.is_first_bin_only else 0


#: All gallery items in one group.
NO_GROUPS = Groups(np.empty(0, np.int64), 1)


class NonMatchCounts(NamedTuple):
    """The histogram of some :class:`BinEdges`, on the host."""

    bin_counts: IndexArray  #: (edges, ``counters_per_bin``)
    #: (queries, ``flags_per_query``): whether a group has a non-match in the query's first bin.
    first_bin_flags: BoolArray


class Neighbors(NamedTuple):
    """Each (Q, k), nearest first, with ties to the lower index.

    Where fewer than k pairs are not ignored, a row ends with infinity and -1.
    """

    distances: Array
    gallery_indices: Array


class NeighborLists(NamedTuple):
    """CSR lists of each query's neighbors, nearest first, with ties to the lower index."""

    offsets: Array
    distances: Array
    gallery_indices: Array


class DistanceMatrix(Protocol):
    """All distances between two sets of a training batch, in the dtype of the rows."""

    values: Array

    def compute_gradients(self, weights: Array, is_one_input: bool) -> tuple[Array, ...]:
        """Return the gradients of ``sum(weights * values)``: one, if both sets are one input."""


class TripletOptions(NamedTuple):
    #: The hinge's margin: the mean is over the anchors that have a positive. With None, the
    #: penalty is the softplus, and the mean is over all anchors.
    margin: float | None
    epsilon: float  #: added under the square root
    ignore_label: int | None


class TripletLoss(Protocol):
    """The mean penalty of each anchor's farthest positive less its nearest negative."""

    value: Array  #: a scalar; NaN if a feature is not finite

    def compute_gradient(self, output_gradient: Array) -> Array:
        """Return the gradient of the features."""

    def get_weights(self) -> tuple[Array, Array]:
        """Return each anchor's weight in the mean (N,), and each pair's in its anchor (N, N).

        Tied hardest positives share +1, and tied hardest negatives -1.
        """


class Classes(NamedTuple):
    """The classes of a batch. A back end may add empty ones, to keep the shapes static."""

    sample_classes: Array  #: (N,)
    sizes: Array  #: (C,)
    labels: Array  #: (C,)
    first_samples: Array  #: (C,); N for an empty class


class Backend(Protocol):
    @property
    def xp(self) -> ModuleType:
        """NumPy or CuPy."""

    def validate_source(self, source: DistanceSource, allow_deferral: bool = False) -> None:
        """Raise ``NonFiniteError`` for an invalid row. Call it before any reduction.

        With ``allow_deferral``, the first reduction over the whole gallery may raise instead.
        """

    def compute_pair_distances(
        self, source: DistanceSource, query_indices: Array, gallery_indices: Array
    ) -> Array:
        """Return the float64 distance of each pair."""

    def sort_matches(
        self, source: DistanceSource, rule: PairRule, query_indices: IndexArray
    ) -> BinEdges:
        """Return the matches of these queries as edges. A query without any may be left out."""

    def count_non_matches(
        self, source: DistanceSource, rule: PairRule, edges: BinEdges, groups: Groups = NO_GROUPS
    ) -> NonMatchCounts:
        """Count the non-matches in each bin."""

    def select_top_k(self, source: DistanceSource, rule: PairRule | None, k: int) -> Neighbors:
        """Return each query's ``k`` nearest pairs that are not ignored."""

    def select_top_k_and_max(self, source: EmbeddingSource, k: int) -> tuple[Neighbors, Array]:
        """Return each query's ``k`` nearest pairs, and its largest distance."""

    def select_within_radius(
        self, source: DistanceSource, rule: PairRule | None, radius: float
    ) -> NeighborLists:
        """Return the pairs that are not ignored and whose distance is at most ``radius``."""

    def prepare_gallery(
        self, gallery: ArrayReader, metric: Metric, capacity: int
    ) -> PreparedGallery:
        """Return an empty operand for up to ``capacity`` rows that resemble ``gallery``."""

    def compute_bounds(self, source: DistanceSource) -> tuple[Array, Array, float]:
        """Return dense lower and upper bounds, and their scale, to test the screening directly."""

    def expand_reciprocal_sets(
        self, neighbor_indices: Array, size: int, half_size: int
    ) -> tuple[Array, Array]:
        """Return each item's expanded k-reciprocal set, as CSR offsets and ascending indices.

        Two items are reciprocal if each is among the other's first ``size`` neighbors. A member's
        set for ``half_size`` is added if over two thirds of it are in the item's own set.
        """

    def average_rows(self, vectors: SparseRows, row_indices: Array) -> SparseRows:
        """Return the mean of the rows ``row_indices[i]`` for each i, summed in that order."""

    def transpose_rows(self, vectors: SparseRows, row_indices: Array) -> SparseRows:
        """Return the transpose of the matrix of these rows."""

    def compute_distance_matrix(self, a: Array, b: Array, metric: Metric) -> DistanceMatrix:
        """The rows are C-contiguous float32 or float64, and ``b`` may be ``a``."""

    def compute_triplet_loss(
        self, features: Array, labels: Array, options: TripletOptions
    ) -> TripletLoss:
        """The features are C-contiguous float32 or float64."""

    def index_classes(self, labels: Array) -> Classes:
        """Number the classes of a batch."""

    def compute_class_offsets(self, features: Array, classes: Classes) -> Array:
        """Return each class's mean less the first sample, so a common offset is not rounded."""
