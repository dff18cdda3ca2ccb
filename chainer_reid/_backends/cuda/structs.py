"""The structs that kernels take by value. Their fields are described in the CUDA sources."""

from __future__ import annotations

from typing import NamedTuple

from chainer_reid._core.arrays import DeviceArray


class Rows(NamedTuple):
    values: DeviceArray
    row_indices: DeviceArray | None = None
    first_index: int = 0


class Reranking(NamedTuple):
    vectors: tuple[DeviceArray | None, ...] = (None,) * 3
    query_vector_indices: DeviceArray | None = None
    gallery_vector_indices: DeviceArray | None = None
    normalizers: DeviceArray | None = None
    weight: float = 0.0
    exponent: int = 1


class Source(NamedTuple):
    query: Rows
    gallery: Rows
    row_stride: int
    column_stride: int = 1
    reranking: Reranking = Reranking()


class Tile(NamedTuple):
    values: DeviceArray
    row_stride: int
    row_count: int
    column_count: int
    query_indices: DeviceArray
    first_gallery_index: int
    row_lower: DeviceArray
    row_upper: DeviceArray
    column_lower: DeviceArray
    column_upper: DeviceArray
    distance_scale: DeviceArray


class Keys(NamedTuple):
    query: DeviceArray | None = None
    gallery: DeviceArray | None = None
    key_count: int = 0


class DeviceRule(NamedTuple):
    query_ids: DeviceArray | None = None
    gallery_ids: DeviceArray | None = None
    query_count: int = 0
    gallery_count: int = 0
    match_keys: Keys = Keys()
    non_match_keys: Keys = Keys()
    positives: tuple[DeviceArray | None, ...] = (None,) * 3
    ignored: tuple[DeviceArray | None, ...] = (None,) * 3
    mask: DeviceArray | None = None


class DeviceEdges(NamedTuple):
    starts: DeviceArray
    stops: DeviceArray
    distances: DeviceArray
    gallery_indices: DeviceArray | None


class TopKLists(NamedTuple):
    distances: DeviceArray
    gallery_indices: DeviceArray
    k: int
    capacity: int
    sign: float


class BatchSets(NamedTuple):
    a: DeviceArray
    b: DeviceArray
    a_count: int
    b_count: int
    dimension_count: int


class PairWeights(NamedTuple):
    weights: DeviceArray | None
    transposed: DeviceArray | None
    factor: float
    output_gradient: DeviceArray | None = None
    normalizer: DeviceArray | None = None


class DeviceTripletOptions(NamedTuple):
    has_margin: bool
    margin: float
    epsilon: float
    has_ignore_label: bool
    ignore_label: int
