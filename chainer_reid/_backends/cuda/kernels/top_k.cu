#include "exact_distances.cuh"

constexpr int STEP_SIZE = 4 * BLOCK_SIZE;  // entries that the block reads at once

// Each (tile.row_count, gridDim.y, capacity). The first k entries of a list are its nearest items,
// initially infinity and -1. For k > MAX_SHARED_K, the rest holds at least STEP_SIZE candidates.
struct TopKLists {
    double* distances;
    Index* gallery_indices;
    Index k, capacity;
    double sign;  // -1 negates all distances, to find the farthest items
};

// Returns the k-th least of the threads' values, or infinity if there are fewer than k threads.
__device__ inline float select_kth_least(float value, int k) {
    __shared__ float values[BLOCK_SIZE], result;
    __syncthreads();
    values[threadIdx.x] = value;
    if (threadIdx.x == 0) result = INFINITE;
    __syncthreads();
    if (value < INFINITE) {
        int less_count = 0, at_most_count = 0;
#pragma unroll 16
        for (int i = 0; i < BLOCK_SIZE; ++i) less_count += values[i] < value, at_most_count += values[i] <= value;
        if (less_count < k && k <= at_most_count) result = value;
    }
    __syncthreads();
    return result;
}

// Merges a tile into the lists. One block per row and range of range_size columns.
KERNEL update_top_k(Tile tile, Source source, DeviceRule rule, TopKLists lists, Index range_size) {
    constexpr int SHARED_CAPACITY = 2 * MAX_SHARED_K + STEP_SIZE;
    __shared__ double shared_distances[SHARED_CAPACITY];
    __shared__ Index shared_indices[SHARED_CAPACITY];
    __shared__ int active_threads[BLOCK_SIZE], active_count, entry_count;
    const Index start = blockIdx.y * range_size, query = tile.query_indices[blockIdx.x];
    const Index first_item = tile.first_gallery_index + start;
    const int column_count = min(range_size, tile.column_count - start), k = lists.k;
    if (column_count <= 0) return;

    // Negation exchanges the lower and upper terms.
    const float sign = lists.sign, *values = tile.values + blockIdx.x * tile.row_stride + start;
    const float* column_lower = (sign > 0 ? tile.column_lower : tile.column_upper) + start;
    const float* column_upper = (sign > 0 ? tile.column_upper : tile.column_lower) + start;
    const float row_lower = (sign > 0 ? tile.row_lower : tile.row_upper)[blockIdx.x];
    const float row_upper = (sign > 0 ? tile.row_upper : tile.row_lower)[blockIdx.x];
    const auto get_lower_bound = [=](int column) { return sign * (values[column] + column_lower[column] + row_lower); };
    const auto get_upper_bound = [=](int column) { return sign * (values[column] + column_upper[column] + row_upper); };

    const Index list_offset = ((Index)blockIdx.x * gridDim.y + blockIdx.y) * lists.capacity;
    const bool is_shared = k <= MAX_SHARED_K;
    const int capacity = is_shared ? SHARED_CAPACITY : lists.capacity;
    double* distances = is_shared ? shared_distances : lists.distances + list_offset;
    Index* indices = is_shared ? shared_indices : lists.gallery_indices + list_offset;
    if (is_shared && threadIdx.x < k) {
        distances[threadIdx.x] = lists.distances[list_offset + threadIdx.x];
        indices[threadIdx.x] = lists.gallery_indices[list_offset + threadIdx.x];
    }
    if (threadIdx.x == 0) active_count = 0, entry_count = k;
    const double scale = *tile.distance_scale;
    float limit = lists.distances[list_offset + k - 1] * scale;

    // One pass finds each thread's least lower bound. Any k upper bounds limit the k-th distance.
    float least = INFINITE;
    int least_column = 4 * threadIdx.x;
#pragma unroll 4
    for (int column = 4 * threadIdx.x; column < column_count; column += STEP_SIZE) {
        const float4 value = *(const float4*)(values + column);
        const float4 term = *(const float4*)(column_lower + column);
        const float minimum = fminf(
            fminf(sign * (value.x + term.x + row_lower), sign * (value.y + term.y + row_lower)),
            fminf(sign * (value.z + term.z + row_lower), sign * (value.w + term.w + row_lower)));
        if (minimum < least) least = minimum, least_column = column;
    }
    float upper_bound = INFINITE;
    for (int column = least_column; column < min(least_column + 4, column_count); ++column) {
        if (classify_pair(rule, query, first_item + column) == IGNORED) continue;
        upper_bound = fminf(upper_bound, get_upper_bound(column));
    }
    limit = fminf(limit, select_kth_least(upper_bound, k));
    if (least <= limit) active_threads[atomicAdd(&active_count, 1)] = threadIdx.x;
    __syncthreads();

    // The whole block reads again the columns of the few threads that have candidates.
    const int task_count = active_count * ((column_count + STEP_SIZE - 1) / STEP_SIZE);
    for (int first_task = 0; first_task < task_count; first_task += BLOCK_SIZE) {
        const int task = first_task + threadIdx.x;
        const int first_column = task / active_count * STEP_SIZE + 4 * active_threads[task % active_count];
        int position = 0;
        if (first_column < column_count) {
            float lower_bounds[4];
#pragma unroll
            for (int j = 0; j < 4; ++j) lower_bounds[j] = get_lower_bound(first_column + j);
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const Index item = first_item + first_column + j;
                if (!(lower_bounds[j] <= limit) || first_column + j >= column_count) continue;
                if (classify_pair(rule, query, item) == IGNORED) continue;
                position = atomicAdd(&entry_count, 1);
                indices[position] = item;
            }
        }
        const bool is_full = __syncthreads_or(position + STEP_SIZE >= capacity);
        if (!is_full && first_task + BLOCK_SIZE < task_count) continue;

        // Neighbors are often adjacent, and so in few threads: tighten the limit once more.
        const int count = entry_count;
        upper_bound = INFINITE;
        for (int entry = k + threadIdx.x; entry < count; entry += BLOCK_SIZE) {
            upper_bound = fminf(upper_bound, get_upper_bound(indices[entry] - first_item));
        }
        limit = fminf(limit, select_kth_least(upper_bound, k));
        for (int entry = k + threadIdx.x / LANES; entry < count; entry += GROUP_COUNT) {
            const Index item = indices[entry];
            double distance = INFINITE;
            if (get_lower_bound(item - first_item) <= limit) distance = lists.sign * compute_distance(source, query, item);
            if (threadIdx.x % LANES == 0) distances[entry] = distance;
        }
        sort_entries(distances, indices, count);
        limit = fminf(limit, distances[k - 1] * scale);
        if (threadIdx.x == 0) entry_count = k;
        __syncthreads();
    }
    if (is_shared && threadIdx.x < k) {
        lists.distances[list_offset + threadIdx.x] = distances[threadIdx.x];
        lists.gallery_indices[list_offset + threadIdx.x] = indices[threadIdx.x];
    }
}
