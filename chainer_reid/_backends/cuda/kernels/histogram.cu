// Reductions in which a block screens one segment of one tile row, and then computes the exact
// distances of its own ambiguous pairs. So no pair list reaches global memory, or can overflow.
#include "exact_distances.cuh"

constexpr int STEP_COUNT = SEGMENT_SIZE / (4 * BLOCK_SIZE);
constexpr int SHARED_EDGE_COUNT = 1024;  // a query with more edges counts in global memory
static_assert(4 * STEP_COUNT == 32, "a thread's entries must fill one 32-bit mask");

struct DeviceEdges {
    const Index *starts, *stops;  // (tile.row_count,)
    const double* distances;
    const Index* gallery_indices;  // null if a tie always precedes its edge
};

// The segment of this block.
struct Segment {
    const float *values, *column_lower, *column_upper;
    float row_lower, row_upper;
    Index query, first_item;
    int size;

    __device__ explicit Segment(const Tile& tile) {
        const Index start = (Index)blockIdx.y * SEGMENT_SIZE;
        values = tile.values + blockIdx.x * tile.row_stride + start;
        column_lower = tile.column_lower + start, column_upper = tile.column_upper + start;
        row_lower = tile.row_lower[blockIdx.x], row_upper = tile.row_upper[blockIdx.x];
        query = tile.query_indices[blockIdx.x], first_item = tile.first_gallery_index + start;
        size = min((Index)SEGMENT_SIZE, tile.column_count - start);
    }

    // Returns a bit for each of this thread's entries whose lower bound is at most limit.
    __device__ unsigned flag_candidates(float limit) const {
        unsigned mask = 0;
#pragma unroll
        for (int step = 0; step < STEP_COUNT; ++step) {
            // Loading unconditionally keeps all steps in flight at once.
            const int column = 4 * (step * BLOCK_SIZE + threadIdx.x), address = column < size ? column : 0;
            const float4 value = *(const float4*)(values + address);
            const float4 term = *(const float4*)(column_lower + address);
            const unsigned bits = (value.x + term.x + row_lower <= limit)
                                  | (value.y + term.y + row_lower <= limit) << 1
                                  | (value.z + term.z + row_lower <= limit) << 2
                                  | (value.w + term.w + row_lower <= limit) << 3;
            mask |= (bits & ((1u << max(0, min(size - column, 4))) - 1)) << 4 * step;
        }
        return mask;
    }

    // Clears the lowest bit of mask, and returns its column.
    __device__ static int pop_column(unsigned& mask) {
        const int bit = __ffs(mask) - 1;
        mask &= mask - 1;
        return 4 * (bit / 4 * BLOCK_SIZE + threadIdx.x) + bit % 4;
    }
};

// Adds the tile's non-matches to bin_counts (edge count, group_count). group_indices is null
// with one group. Unless first_bin_flags (tile.row_count, group_count) is null, bin_counts has one
// column, and the groups in each query's first bin are flagged.
KERNEL count_non_matches(
        Tile tile, Source source, DeviceRule rule, DeviceEdges edges, const Index* group_indices,
        Index group_count, Counter* bin_counts, bool* first_bin_flags) {
    __shared__ float shared_edges[SHARED_EDGE_COUNT];
    __shared__ unsigned shared_counts[SHARED_EDGE_COUNT], queue_size;
    __shared__ unsigned short queue[SEGMENT_SIZE];
    const Index first_edge = edges.starts[blockIdx.x];
    const int edge_count = edges.stops[blockIdx.x] - first_edge;
    if (edge_count == 0) return;
    const Segment segment(tile);
    const double scale = *tile.distance_scale, *distances = edges.distances + first_edge;
    const bool is_cached = edge_count <= SHARED_EDGE_COUNT;
    for (int bin = threadIdx.x; is_cached && bin < edge_count; bin += BLOCK_SIZE) {
        shared_edges[bin] = distances[bin] * scale, shared_counts[bin] = 0;
    }
    if (threadIdx.x == 0) queue_size = 0;
    unsigned mask = segment.flag_candidates(distances[edge_count - 1] * scale);
    if (!__syncthreads_or(mask != 0)) return;

    const auto increment = [&](int bin, Index item) {
        if (first_bin_flags && bin == 0) first_bin_flags[blockIdx.x * group_count + group_indices[item]] = true;
        if (group_indices && !first_bin_flags) atomicAdd(bin_counts + (first_edge + bin) * group_count + group_indices[item], 1ull);
        else if (is_cached) atomicAdd(shared_counts + bin, 1u);
        else atomicAdd(bin_counts + first_edge + bin, 1ull);
    };
    while (mask) {
        const int column = Segment::pop_column(mask);
        const float value = segment.values[column];
        const float lower_bound = value + segment.column_lower[column] + segment.row_lower;
        const float upper_bound = value + segment.column_upper[column] + segment.row_upper;
        if (classify_pair(rule, segment.query, segment.first_item + column) != NON_MATCH) continue;
        const int bin = is_cached
            ? find_partition_point(0, edge_count - 1, [&](int i) { return shared_edges[i] < lower_bound; })
            : find_partition_point(0, edge_count - 1, [&](int i) { return (float)(distances[i] * scale) < lower_bound; });
        if (upper_bound < (is_cached ? shared_edges[bin] : (float)(distances[bin] * scale))) {
            increment(bin, segment.first_item + column);
        } else {
            queue[atomicAdd(&queue_size, 1u)] = column;
        }
    }
    __syncthreads();

    for (int entry = threadIdx.x / LANES; entry < queue_size; entry += GROUP_COUNT) {
        const Index item = segment.first_item + queue[entry];
        const double distance = compute_distance(source, segment.query, item);
        if (threadIdx.x % LANES) continue;
        const Index* tie_breakers = edges.gallery_indices;
        const int bin = find_partition_point(0, edge_count, [&](int i) {
            return distances[i] < distance
                   || (distances[i] == distance && tie_breakers && tie_breakers[first_edge + i] < item);
        });
        if (bin < edge_count) increment(bin, item);
    }
    __syncthreads();
    for (int bin = threadIdx.x; is_cached && bin < edge_count; bin += BLOCK_SIZE) {
        if (shared_counts[bin]) atomicAdd(bin_counts + first_edge + bin, (Counter)shared_counts[bin]);
    }
}

// Advances cursors[query] for each pair within radius that is not ignored. Unless distances is
// null, the pair is also written there, in any order.
KERNEL collect_within_radius(
        Tile tile, Source source, DeviceRule rule, double radius, Counter* cursors, double* distances,
        Index* gallery_indices) {
    __shared__ unsigned queue_size;
    __shared__ unsigned short queue[SEGMENT_SIZE];
    const Segment segment(tile);
    if (threadIdx.x == 0) queue_size = 0;
    unsigned mask = segment.flag_candidates(radius * *tile.distance_scale);
    if (!__syncthreads_or(mask != 0)) return;
    while (mask) {
        const int column = Segment::pop_column(mask);
        if (classify_pair(rule, segment.query, segment.first_item + column) == IGNORED) continue;
        queue[atomicAdd(&queue_size, 1u)] = column;
    }
    __syncthreads();
    for (int entry = threadIdx.x / LANES; entry < queue_size; entry += GROUP_COUNT) {
        const Index item = segment.first_item + queue[entry];
        const double distance = compute_distance(source, segment.query, item);
        if (threadIdx.x % LANES || distance > radius) continue;
        const Counter position = atomicAdd(cursors + segment.query, 1ull);
        if (distances) distances[position] = distance, gallery_indices[position] = item;
    }
}
