"""Kernels that scan tiles."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from numba import float32, int64, uint32, uint64

from chainer_reid._backends.cpu.kernels.simd import (
    MASK_WIDTH,
    NODE_BITS,
    NODE_WIDTH,
    compare_lower_bounds,
    count_trailing_zeros,
    find_first_at_least,
)
from chainer_reid._core.arrays import BoolArray, Float32Array, Float64Array, HostArray, IndexArray
from chainer_reid._core.jit import jit_kernel, jit_subroutine
from chainer_reid.protocols.pair_rule import IGNORED, NON_MATCH, PairRule, classify_pair

Terms = tuple[Float32Array, Float32Array]

#: Bits of a non-match's outcome.
_CERTAIN, _AMBIGUOUS = 1, 2


class TileArrays(NamedTuple):
    """A tile, as its scans read it."""

    values: Float32Array
    row_terms: Terms
    column_terms: Terms
    rows: IndexArray  #: each row's index in the arrays that the reduction has for its queries
    first_gallery_index: int
    representative_indices: IndexArray  #: empty if each column represents itself
    ambiguous_counts: IndexArray


class AmbiguousPairs(NamedTuple):
    """Buffers for the pairs whose bounds contain a bin edge.

    Consecutive pairs with one representative share a *request* for its exact distance.
    """

    columns: HostArray  #: uint32, one for each pair
    requests: IndexArray  #: (4, capacity): tile row, representative, first bin, end of its pairs


@partial(jit_subroutine, forceinline=True, _nrt=False)
def _flag_candidates(
    values: Float32Array,
    i: int,
    start: int,
    column_terms: Float32Array,
    term: float,
    sign: float,
    limit: float,
) -> int:
    """Set a bit for each entry from ``start`` on whose lower bound is at most ``limit``."""
    if start + MASK_WIDTH <= len(column_terms):
        return compare_lower_bounds(values, i, start, column_terms, term, sign, limit)
    if len(column_terms) >= MASK_WIDTH:  # overlap the previous vector
        shifted = len(column_terms) - MASK_WIDTH
        mask = compare_lower_bounds(values, i, shifted, column_terms, term, sign, limit)
        return int64(uint64(mask) >> uint64(start - shifted))
    mask = 0
    for j in range(len(column_terms)):
        mask |= (sign * (values[i, j] + column_terms[j] + term) <= limit) << j
    return mask


def build_edge_tree(scaled_edges: Float32Array) -> Float32Array:
    """Return the edges in row 0, and in each further row every ``NODE_WIDTH``-th of the previous.

    Rows are padded with arbitrary values, so that a vector may be read from any entry.
    """
    level_count = len(scaled_edges).bit_length() // NODE_BITS + 1
    tree = np.empty((level_count, len(scaled_edges) + NODE_WIDTH), np.float32)
    for row in tree:
        row[: len(scaled_edges)] = scaled_edges
        scaled_edges = scaled_edges[NODE_WIDTH - 1 :: NODE_WIDTH]
    return tree


@partial(jit_kernel, _nrt=False)
def count_screened_pairs(
    tile: TileArrays,
    query_indices: IndexArray,
    rule: PairRule,
    starts: IndexArray,
    stops: IndexArray,
    edge_tree: Float32Array,
    group_indices: IndexArray,
    bin_counts: IndexArray,
    first_bin_flags: BoolArray,
    lower_bounds: Float32Array,
    scratch: HostArray,
    ambiguous: AmbiguousPairs,
) -> int:
    """Count each non-match whose bounds are in one bin, in ``bin_counts`` (bins, groups).

    Those in a query's first bin also set ``first_bin_flags`` (queries, groups), if it has columns.
    The other non-matches go to ``ambiguous``. Returns the number of requests there.
    """
    values, (row_lower, row_upper), (column_lower, column_upper) = tile[:3]
    candidates, bin_indices, outcomes = scratch[0], scratch[1], scratch[2]
    requests, representatives = ambiguous.requests, tile.representative_indices
    gallery_ids = rule.gallery_ids[tile.first_gallery_index :]
    has_groups = bin_counts.shape[1] > 1
    pair_count = request_count = 0
    for i, row in enumerate(tile.rows):
        first_bin, last_bin = starts[row], stops[row] - 1
        if last_bin < first_bin:
            continue
        # Most entries are ranked after the last edge, and one vector compare rejects them.
        term, limit = row_lower[i], edge_tree[0, last_bin]
        query_id = rule.query_ids[query_indices[row]]
        count = 0
        for start in range(0, len(column_lower), MASK_WIDTH):
            mask = _flag_candidates(values, i, start, column_lower, term, float32(1), limit)
            while mask:
                candidates[uint64(count)] = start + count_trailing_zeros(mask)
                mask &= mask - 1
                count += 1
        if not rule.depends_on_ids_only:
            unfiltered_count, count = count, 0
            for c in range(unfiltered_count):
                candidates[count] = candidates[c]
                gallery_index = tile.first_gallery_index + candidates[c]
                count += classify_pair(rule, query_indices[row], gallery_index) == NON_MATCH
        # All candidates descend each level of the tree together, so no load waits.
        level = 0
        while (last_bin >> NODE_BITS * level) - (first_bin >> NODE_BITS * level) >= NODE_WIDTH:
            level += 1
        for c in range(count):
            j = candidates[c]
            lower_bounds[c] = values[i, j] + column_lower[j] + term
            bin_indices[c] = first_bin >> NODE_BITS * level
        while level:
            for c in range(count):
                bin_indices[c] += find_first_at_least(
                    edge_tree, level, bin_indices[c], lower_bounds[c]
                )
            last_node, level = uint32(last_bin >> NODE_BITS * level), level - 1
            first_child = uint32(first_bin >> NODE_BITS * level)
            for c in range(count):  # in a loop of its own it is vectorized, and has no branch
                bin_indices[c] = max(
                    uint32(min(bin_indices[c], last_node) << NODE_BITS), first_child
                )
        # A store whose address depends on a load delays later loads on many processors. So the
        # search has none, and the increments have a short loop of their own.
        upper_term, all_outcomes = row_upper[i], 0
        for c in range(count):
            j, node = candidates[c], bin_indices[c]
            bin_index = uint64(node + find_first_at_least(edge_tree, 0, node, lower_bounds[c]))
            is_certain = values[i, j] + column_upper[j] + upper_term < edge_tree[0, bin_index]
            outcome = (_AMBIGUOUS - is_certain) * (gallery_ids[j] != query_id)
            bin_indices[c], outcomes[c] = bin_index, outcome
            all_outcomes |= outcome
        for c in range(count):
            group = uint64(group_indices[candidates[c]] if has_groups else 0)
            bin_counts[bin_indices[c], group] += outcomes[c] & _CERTAIN
        for c in range(count if first_bin_flags.shape[1] else 0):
            if bin_indices[c] == first_bin and outcomes[c] == _CERTAIN:
                first_bin_flags[row, group_indices[candidates[c]]] = True
        previous, first_request = -1, request_count
        for c in range(count if all_outcomes & _AMBIGUOUS else 0):
            if outcomes[c] != _AMBIGUOUS:
                continue
            representative = (
                representatives[candidates[c]] if len(representatives) else candidates[c]
            )
            ambiguous.columns[uint64(pair_count)] = candidates[c]
            pair_count += 1
            if representative != previous:
                request = uint64(request_count)
                requests[0, request], requests[1, request] = i, representative
                requests[2, request], previous = bin_indices[c], representative
                request_count += 1
            requests[3, uint64(request_count - 1)] = pair_count
        tile.ambiguous_counts[i] += request_count - first_request
    return request_count


@partial(jit_kernel, _nrt=False)
def count_exact_pairs(
    tile: TileArrays,
    ambiguous: AmbiguousPairs,
    exact_distances: Float64Array,
    starts: IndexArray,
    stops: IndexArray,
    edge_distances: Float64Array,
    edge_gallery_indices: IndexArray,
    group_indices: IndexArray,
    bin_counts: IndexArray,
    first_bin_flags: BoolArray,
) -> None:
    """Count each ambiguous pair in its bin, if any. ``edge_gallery_indices`` may be empty."""
    requests, first_pair, has_groups = ambiguous.requests, 0, bin_counts.shape[1] > 1
    for request, distance in enumerate(exact_distances):
        row = uint64(tile.rows[uint64(requests[0, request])])
        stop, flagged_bin = stops[row], starts[row] if first_bin_flags.shape[1] else -1
        columns = ambiguous.columns[first_pair : requests[3, request]]
        first_pair, bin_index = requests[3, request], requests[2, request]
        for position, column in enumerate(columns):
            # Exponential search: the bin is usually the first possible one, or close to it.
            upper, step, first_bin = stop, 0, bin_index
            while bin_index < upper and (position == 0 or len(edge_gallery_indices) > 0):
                probe = min(bin_index + step, (bin_index + upper) >> 1)
                edge = edge_distances[uint64(probe)]
                if edge < distance or (
                    edge == distance
                    and len(edge_gallery_indices) > 0
                    and edge_gallery_indices[uint64(probe)] < tile.first_gallery_index + column
                ):
                    bin_index, step = probe + 1, step + probe - first_bin
                else:
                    upper = probe
            if bin_index == stop:
                break
            if bin_index == flagged_bin:
                first_bin_flags[row, group_indices[column]] = True
            elif not has_groups and len(edge_gallery_indices) == 0:
                bin_counts[uint64(bin_index), 0] += len(columns)
                break
            bin_counts[uint64(bin_index), group_indices[column] if has_groups else 0] += 1


@partial(jit_subroutine, forceinline=True, _nrt=False)
def replace_largest(heaps: HostArray, i: int, value: float) -> None:
    """Replace the root of the max-heap ``heaps[i]``."""
    parent, size = 0, heaps.shape[1]
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        child += heaps[i, uint64(min(child + 1, size - 1))] > heaps[i, uint64(child)]
        if heaps[i, uint64(child)] <= value:
            break
        heaps[i, uint64(parent)] = heaps[i, uint64(child)]
        parent = child
    heaps[i, uint64(parent)] = value


@partial(jit_kernel, _nrt=False)
def select_candidates(
    tile: TileArrays,
    first_query_index: int,
    rule: PairRule | None,
    sign: float,
    heaps: Float32Array,
    is_limit_fixed: bool,
    candidates: HostArray,
    lower_bounds: Float32Array,
) -> int:
    """List the entries whose distance times ``sign`` may be at most ``heaps[row, 0]``.

    ``candidates``, (3, capacity), receives their rows, gallery indices and representatives. Unless
    ``is_limit_fixed``, each row of ``heaps`` keeps its k least upper bounds as a max-heap. Returns
    the number of entries.
    """
    values, (row_lower, row_upper), (column_lower, column_upper) = tile[:3]
    if sign < 0:
        row_lower, row_upper = row_upper, row_lower
        column_lower, column_upper = column_upper, column_lower
    representatives, factor, count = tile.representative_indices, float32(sign), 0
    for i, row in enumerate(tile.rows):
        row_start, term = count, row_lower[i]
        for start in range(0, len(column_lower), MASK_WIDTH):
            mask = _flag_candidates(values, i, start, column_lower, term, factor, heaps[row, 0])
            while mask:
                offset = start + count_trailing_zeros(mask)
                mask &= mask - 1
                if rule is not None:
                    gallery_index = tile.first_gallery_index + offset
                    if classify_pair(rule, first_query_index + row, gallery_index) == IGNORED:
                        continue
                j = uint64(offset)
                candidates[1, uint64(count)] = j
                lower_bounds[uint64(count)] = factor * (values[i, j] + column_lower[j] + term)
                count += 1
                upper_bound = factor * (values[i, j] + column_upper[j] + row_upper[i])
                if upper_bound < heaps[row, 0] and not is_limit_fixed:
                    replace_largest(heaps, row, upper_bound)
        # The limit decreased during the row: remove the entries that it has passed.
        row_stop, count = count, row_start
        for c in range(uint64(row_start), uint64(row_stop)):
            column, target = candidates[1, c], uint64(count)
            representative = representatives[uint64(column)] if len(representatives) else column
            candidates[0, target], lower_bounds[target] = row, lower_bounds[c]
            candidates[1, target] = tile.first_gallery_index + column
            candidates[2, target] = tile.first_gallery_index + representative
            count += lower_bounds[c] <= heaps[row, 0]
        if not is_limit_fixed:
            tile.ambiguous_counts[i] += max(count - row_start - 2 * heaps.shape[1], 0)
    return count


@partial(jit_kernel, _nrt=False)
def remove_distant_candidates(
    candidates: HostArray, lower_bounds: Float32Array, count: int, heaps: Float32Array
) -> int:
    """Compact the first ``count`` entries to those within their limit, and return their number."""
    retained_count = 0
    for c in range(count):
        target = uint64(retained_count)
        is_within = lower_bounds[c] <= heaps[uint64(candidates[0, c]), 0]
        for field in range(3):
            candidates[field, target] = candidates[field, c]
        lower_bounds[target] = lower_bounds[c]
        retained_count += is_within
    return retained_count
