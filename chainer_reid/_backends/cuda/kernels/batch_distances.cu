// Distance matrices of a training batch, and their gradients, from direct differences. At that
// size they cost less than a matrix product and the repair of its cancellation.
#include "exact_distances.cuh"

typedef QUERY_ELEMENT Real;

// A block is SIDE x SIDE threads, each with THREAD_TILE x THREAD_TILE outputs.
constexpr int SIDE = 16, CHUNK_SIZE = 32;

template <int THREAD_TILE>
struct Panel {
    static constexpr int WIDTH = SIDE * THREAD_TILE;
    alignas(16) Real values[CHUNK_SIZE][WIDTH + THREAD_TILE];

    // Sets, or adds to, values[k][i] the element (first_i + i, first_k + k) of an (i_count, k_count)
    // matrix, or 0 outside it. With IS_TRANSPOSED the matrix is stored as (k_count, i_count).
    template <bool IS_TRANSPOSED>
    __device__ void load(const Real* matrix, Index first_i, Index i_count, Index first_k, Index k_count, bool adds = false) {
#pragma unroll
        for (int step = 0; step < CHUNK_SIZE * WIDTH / BLOCK_SIZE; ++step) {
            const int entry = step * BLOCK_SIZE + threadIdx.x;
            const int i = IS_TRANSPOSED ? entry % WIDTH : entry / CHUNK_SIZE;
            const int k = IS_TRANSPOSED ? entry / WIDTH : entry % CHUNK_SIZE;
            const Index address = IS_TRANSPOSED ? (first_k + k) * i_count + first_i + i : (first_i + i) * k_count + first_k + k;
            const Real value = first_i + i < i_count && first_k + k < k_count ? matrix[address] : 0;
            values[k][i] = adds ? values[k][i] + value : value;
        }
    }
};

// Two sets, (a_count, dimension_count) and (b_count, dimension_count).
struct BatchSets {
    const Real *a, *b;
    Index a_count, b_count, dimension_count;
};

// The first output row and column of a block, in a one-dimensional grid.
struct Origin {
    Index row, column;

    __device__ Origin(Index column_count, int width) {
        const unsigned blocks_per_row = (column_count + width - 1) / width;
        row = (Index)(blockIdx.x / blocks_per_row) * width, column = (Index)(blockIdx.x % blocks_per_row) * width;
    }
};

// out[i, j] = |a[i] - b[j]|^2. With inverse norms the rows are unit vectors, and out is half of
// that, or 1 for a zero row.
template <int THREAD_TILE>
__device__ inline void compute_distances(
        const BatchSets& sets, const double* a_inverse_norms, const double* b_inverse_norms, Real* out) {
    __shared__ Panel<THREAD_TILE> a_panel, b_panel;
    const Origin origin(sets.b_count, SIDE * THREAD_TILE);
    const int y = threadIdx.x / SIDE * THREAD_TILE, x = threadIdx.x % SIDE * THREAD_TILE;
    Real totals[THREAD_TILE][THREAD_TILE] = {};
    for (Index first_k = 0; first_k < sets.dimension_count; first_k += CHUNK_SIZE) {
        a_panel.template load<false>(sets.a, origin.row, sets.a_count, first_k, sets.dimension_count);
        b_panel.template load<false>(sets.b, origin.column, sets.b_count, first_k, sets.dimension_count);
        __syncthreads();
        Real sums[THREAD_TILE][THREAD_TILE] = {};  // two levels of sums keep the rounding error small
#pragma unroll 8
        for (int k = 0; k < CHUNK_SIZE; ++k) {
            for (int i = 0; i < THREAD_TILE; ++i) {
                for (int j = 0; j < THREAD_TILE; ++j) {
                    const Real difference = a_panel.values[k][y + i] - b_panel.values[k][x + j];
                    sums[i][j] = fma(difference, difference, sums[i][j]);
                }
            }
        }
        for (int i = 0; i < THREAD_TILE; ++i) {
            for (int j = 0; j < THREAD_TILE; ++j) totals[i][j] += sums[i][j];
        }
        __syncthreads();
    }
    for (int i = 0; i < THREAD_TILE; ++i) {
        for (int j = 0; j < THREAD_TILE; ++j) {
            const Index row = origin.row + y + i, column = origin.column + x + j;
            if (row >= sets.a_count || column >= sets.b_count) continue;
            Real value = totals[i][j];
            if (a_inverse_norms) {
                const bool has_zero_row = a_inverse_norms[row] == 0 || b_inverse_norms[column] == 0;
                value = has_zero_row && value == value ? 1 : value / 2;
            }
            out[row * sets.b_count + column] = value;
        }
    }
}

// The weight of pair (i, j) is weights[i, j] + transposed[j, i], times all three factors. Any of
// the pointers may be null.
struct PairWeights {
    const Real *weights, *transposed;
    double factor;
    const Real* output_gradient;
    const double* normalizer;
};

// out[i, k] = the sum over j of weight(i, j) * (a[i, k] - b[j, k]).
template <int THREAD_TILE>
__device__ inline void sum_weighted_differences(const BatchSets& sets, const PairWeights& pairs, Real* out) {
    __shared__ Panel<THREAD_TILE> weight_panel, b_panel;
    const Origin origin(sets.dimension_count, SIDE * THREAD_TILE);
    const int y = threadIdx.x / SIDE * THREAD_TILE, x = threadIdx.x % SIDE * THREAD_TILE;
    const auto locate = [&](int i, int k) {
        const Index row = origin.row + y + i, column = origin.column + x + k;
        return row < sets.a_count && column < sets.dimension_count ? row * sets.dimension_count + column : -1;
    };
    Real own[THREAD_TILE][THREAD_TILE], sums[THREAD_TILE][THREAD_TILE] = {};
    for (int i = 0; i < THREAD_TILE; ++i) {
        for (int k = 0; k < THREAD_TILE; ++k) own[i][k] = locate(i, k) < 0 ? 0 : sets.a[locate(i, k)];
    }
    for (Index first_j = 0; first_j < sets.b_count; first_j += CHUNK_SIZE) {
        b_panel.template load<true>(sets.b, origin.column, sets.dimension_count, first_j, sets.b_count);
        if (pairs.weights) weight_panel.template load<false>(pairs.weights, origin.row, sets.a_count, first_j, sets.b_count);
        __syncthreads();
        if (pairs.transposed) {
            weight_panel.template load<true>(pairs.transposed, origin.row, sets.a_count, first_j, sets.b_count, pairs.weights != nullptr);
            __syncthreads();
        }
#pragma unroll 8
        for (int j = 0; j < CHUNK_SIZE; ++j) {
            for (int i = 0; i < THREAD_TILE; ++i) {
                for (int k = 0; k < THREAD_TILE; ++k) {
                    sums[i][k] = fma(weight_panel.values[j][y + i], own[i][k] - b_panel.values[j][x + k], sums[i][k]);
                }
            }
        }
        __syncthreads();
    }
    const Real factor = pairs.factor * (pairs.output_gradient ? *pairs.output_gradient : 1)
                        * (pairs.normalizer ? *pairs.normalizer : 1);
    for (int i = 0; i < THREAD_TILE; ++i) {
        for (int k = 0; k < THREAD_TILE; ++k) {
            if (locate(i, k) >= 0) out[locate(i, k)] = factor * sums[i][k];
        }
    }
}

#define DEFINE_KERNELS(THREAD_TILE)                                                              \
    KERNEL compute_distances_##THREAD_TILE(                                                      \
            BatchSets sets, const double* a_inverse_norms, const double* b_inverse_norms, Real* out) { \
        compute_distances<THREAD_TILE>(sets, a_inverse_norms, b_inverse_norms, out);             \
    }                                                                                            \
    KERNEL sum_weighted_differences_##THREAD_TILE(BatchSets sets, PairWeights pairs, Real* out) { \
        sum_weighted_differences<THREAD_TILE>(sets, pairs, out);                                 \
    }

DEFINE_KERNELS(1)
DEFINE_KERNELS(2)
DEFINE_KERNELS(4)

// One group per row.
KERNEL normalize_rows(
        const Real* rows, Index row_count, Index dimension_count, Real* unit_vectors, double* inverse_norms) {
    const Index i = get_thread_index() / LANES;
    if (i >= row_count) return;
    const Normalizer normalizer = compute_normalizer(rows + i * dimension_count, dimension_count);
    for (Index k = i * dimension_count + threadIdx.x % LANES; k < (i + 1) * dimension_count; k += LANES) {
        unit_vectors[k] = to_double(rows[k]) * normalizer.weight * normalizer.inverse_norm;
    }
    if (threadIdx.x % LANES == 0) inverse_norms[i] = normalizer.weight * normalizer.inverse_norm;
}

// Turns the gradients of unit vectors into those of their rows, in place. One group per row.
KERNEL project_gradients(
        const Real* unit_vectors, Index row_count, Index dimension_count, const double* inverse_norms, Real* gradients) {
    const Index i = get_thread_index() / LANES;
    if (i >= row_count) return;
    const Index start = i * dimension_count + threadIdx.x % LANES, stop = (i + 1) * dimension_count;
    double radial = 0;
    for (Index k = start; k < stop; k += LANES) radial += (double)gradients[k] * unit_vectors[k];
    radial = reduce_group(radial, Sum());
    for (Index k = start; k < stop; k += LANES) gradients[k] = (gradients[k] - radial * unit_vectors[k]) * inverse_norms[i];
}
