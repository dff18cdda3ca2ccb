#include "exact_distances.cuh"

// One group per pair. rows and columns locate the embeddings in source, and query_indices and
// gallery_indices their re-ranking data. A negative gallery index gives infinity.
KERNEL compute_pair_distances(
        Source source, Index pair_count, const Index* rows, const Index* columns,
        const Index* query_indices, const Index* gallery_indices, double* distances) {
    const Index pair = get_thread_index() / LANES;
    if (pair >= pair_count) return;
    double distance = INFINITE;
    if (gallery_indices[pair] >= 0) {
        distance = compute_base_distance(source, rows[pair], columns[pair]);
        distance = apply_reranking(source.reranking, query_indices[pair], gallery_indices[pair], distance);
    }
    if (threadIdx.x % LANES == 0) distances[pair] = distance;
}

// Fills the tile of a distance matrix. One block per row and segment.
KERNEL gather_tile(Tile tile, Source source) {
    const Index query = tile.query_indices[blockIdx.x], start = (Index)blockIdx.y * SEGMENT_SIZE;
    const Index stop = min(start + SEGMENT_SIZE, tile.column_count);
#pragma unroll 4
    for (Index column = start + threadIdx.x; column < stop; column += BLOCK_SIZE) {
        tile.values[blockIdx.x * tile.row_stride + column] =
            compute_base_distance(source, query, tile.first_gallery_index + column);
    }
}
