// The sparse vectors of k-reciprocal re-ranking, and their blending into tiles.
#include "exact_distances.cuh"

// Writes the reciprocal ones among each item's first `size` neighbors, in ascending order, from
// members[i * member_stride] on. One thread per item.
KERNEL list_reciprocal_neighbors(
        const Index* neighbors, Index item_count, Index neighbor_stride, Index size, int* members,
        Index member_stride, Index* member_counts) {
    const Index i = get_thread_index();
    if (i >= item_count) return;
    members += i * member_stride;
    int count = 0;
    for (int rank = 0; rank < size; ++rank) {
        const Index neighbor = neighbors[i * neighbor_stride + rank];
        bool is_reciprocal = false;
        for (int other = 0; other < size; ++other) is_reciprocal |= neighbors[neighbor * neighbor_stride + other] == i;
        if (!is_reciprocal) continue;
        int target = count++;
        for (; target && members[target - 1] > neighbor; --target) members[target] = members[target - 1];
        members[target] = neighbor;
    }
    member_counts[i] = count;
}

// Row i of members holds the item's full set, and from `size` on its half set. Fills starts and
// stops, (item_count, size + 1), with the ranges of members to unite. One thread per range.
KERNEL select_expansions(
        const int* members, Index item_count, Index member_stride, Index size, const Index* full_counts,
        const Index* half_counts, Index* starts, Index* stops) {
    const Index range = get_thread_index(), i = range / (size + 1), slot = range % (size + 1);
    if (i >= item_count) return;
    const int *full = members + i * member_stride, full_count = full_counts[i];
    Index start = i * member_stride, length = slot == size ? full_count : 0;
    if (slot < full_count) {
        start = full[slot] * member_stride + size, length = half_counts[full[slot]];
        int overlap = 0;
        for (Index entry = start; entry < start + length; ++entry) {
            const int position = find_partition_point(0, full_count, [=](int p) { return full[p] < members[entry]; });
            overlap += position < full_count && full[position] == members[entry];
        }
        if (3 * overlap <= 2 * length) length = 0;
    }
    starts[range] = start, stops[range] = start + length;
}

// Merges, for each row, list_count ascending ranges of indices, and sums the values of equal
// indices in the order of the ranges. It consumes cursors. Without out_offsets it only writes the
// lengths; without values, no sums. One thread per row.
KERNEL merge_lists(
        Index row_count, Index list_count, Index* cursors, const Index* stops, const int* indices,
        const double* values, Index* lengths, const Index* out_offsets, int* out_indices, double* out_values) {
    constexpr int END = 0x7fffffff;
    const Index row = get_thread_index();
    if (row >= row_count) return;
    cursors += row * list_count, stops += row * list_count;
    Index length = 0;
    for (;; ++length) {
        int least = END;
        for (int list = 0; list < list_count; ++list) {
            if (cursors[list] < stops[list]) least = min(least, indices[cursors[list]]);
        }
        if (least == END) break;
        double total = 0;
        for (int list = 0; list < list_count; ++list) {
            if (cursors[list] == stops[list] || indices[cursors[list]] != least) continue;
            if (values) total += values[cursors[list]];
            ++cursors[list];
        }
        if (out_offsets) out_indices[out_offsets[row] + length] = least;
        if (out_offsets && values) out_values[out_offsets[row] + length] = total;
    }
    lengths[row] = length;
}

// Turns a tile of base distances into lower bounds on the re-ranked ones, and writes the new row
// terms to `blended`, whose column terms are 0. Row c of postings lists the gallery items whose
// vectors have index c. One block per row and segment.
KERNEL blend_tile(
        Tile tile, Tile blended, Reranking reranking, SparseRows postings, const float* max_column_width,
        double max_normalized_distance) {
    constexpr double FIXED_POINT_ONE = 0x1p30;  // integer sums do not depend on their order
    __shared__ unsigned intersections[SEGMENT_SIZE];
    const Index query = tile.query_indices[blockIdx.x], start = (Index)blockIdx.y * SEGMENT_SIZE;
    const Index first_item = tile.first_gallery_index + start;
    const int size = min((Index)SEGMENT_SIZE, tile.column_count - start);
    for (int column = threadIdx.x; column < size; column += BLOCK_SIZE) intersections[column] = 0;
    __syncthreads();
    const Index* range = reranking.vectors.offsets + reranking.query_vector_indices[query];
    for (Index p = range[0] + threadIdx.x / LANES; p < range[1]; p += GROUP_COUNT) {
        const Index* list = postings.offsets + reranking.vectors.indices[p];
        Index q = find_partition_point(list[0], list[1], [&](Index i) { return postings.indices[i] < first_item; });
        for (q += threadIdx.x % LANES; q < list[1] && postings.indices[q] < first_item + size; q += LANES) {
            const double term = fmin(reranking.vectors.values[p], postings.values[q]);
            atomicAdd(intersections + (postings.indices[q] - first_item), (unsigned)ceil(term * FIXED_POINT_ONE));
        }
    }
    __syncthreads();

    // Outside this range, float32 says nothing about the row.
    const double normalizer = reranking.normalizers[query] * *tile.distance_scale;
    const bool is_usable = 1 / MAX_SCALED_NORM < normalizer && normalizer < MAX_SCALED_NORM;
    const float factor = is_usable ? 1 / normalizer : 0, weight = reranking.weight;
    const float row_lower = tile.row_lower[blockIdx.x];
    float* values = tile.values + blockIdx.x * tile.row_stride + start;
#pragma unroll 4
    for (int column = threadIdx.x; column < size; column += BLOCK_SIZE) {
        float normalized = fmaxf(values[column] + tile.column_lower[start + column] + row_lower, 0) * factor;
        if (reranking.exponent == 2) normalized *= normalized;
        const float intersection = intersections[column] * (float)(1 / FIXED_POINT_ONE);
        const float jaccard = intersections[column] ? 1 - intersection / (2 - intersection) : 1;
        values[column] = (1 - weight) * jaccard + weight * normalized;
    }
    if (threadIdx.x || blockIdx.y) return;
    const double limit = max_normalized_distance, power = reranking.exponent == 2 ? limit : 1;
    const double width = (double)tile.row_upper[blockIdx.x] - row_lower + *max_column_width;
    const double slope = reranking.weight * reranking.exponent * power, error = BLEND_ERROR * limit * power;
    blended.row_lower[blockIdx.x] = -error;
    blended.row_upper[blockIdx.x] = 1.01 * slope * (is_usable ? fmin(width / normalizer, limit) : limit)
                                    + 3 * (range[1] - range[0]) / FIXED_POINT_ONE + error;
}
