#include "common.cuh"

// Writes each query's positive pairs to [offsets[i], offsets[i + 1]), with the gallery index -1
// where a pair is ignored. One warp per query.
KERNEL list_matches(
        DeviceRule rule, Index query_count, const Index* query_indices, const Index* offsets,
        const Index* positive_starts, const Index* positive_indices, Index* pair_queries,
        Index* pair_items) {
    const Index i = get_thread_index() / WARP_SIZE;
    if (i >= query_count) return;
    const Index query = query_indices[i];
    for (Index pair = offsets[i] + threadIdx.x % WARP_SIZE; pair < offsets[i + 1]; pair += WARP_SIZE) {
        const Index item = positive_indices[positive_starts[i] + pair - offsets[i]];
        pair_queries[pair] = query;
        pair_items[pair] = classify_pair(rule, query, item) == MATCH ? item : -1;
    }
}

// Sorts each list by (distance, index), and writes where its finite distances end, if
// finite_stops is not null. One block per list.
KERNEL sort_lists(const Index* offsets, double* distances, Index* indices, Index* finite_stops) {
    const Index start = offsets[blockIdx.x], stop = offsets[blockIdx.x + 1];
    sort_entries(distances + start, indices + start, stop - start);
    if (threadIdx.x == 0 && finite_stops) {
        finite_stops[blockIdx.x] =
            find_partition_point(start, stop, [=](Index i) { return distances[i] < INFINITE; });
    }
}
