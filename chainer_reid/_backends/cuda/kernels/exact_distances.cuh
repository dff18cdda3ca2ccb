// The exact distances of docs/engine.md. They need --fmad=false to round as on the CPU.
// The LANES threads of a group call each function together, and all receive the result.

#include "common.cuh"

struct Reranking {
    SparseRows vectors;  // null without re-ranking
    const Index *query_vector_indices, *gallery_vector_indices;
    const double* normalizers;
    double weight;
    Index exponent;
};

// For MATRIX_KERNEL, query.values is the matrix, and gallery locates its columns.
struct Source {
    Rows<QUERY_ELEMENT> query;
    Rows<GALLERY_ELEMENT> gallery;
    Index row_stride, column_stride;  // in elements; row_stride is the embeddings' dimension count
    Reranking reranking;
};

// Sums SUM_COUNT series in the defined order. add_terms(k, sums) adds their k-th terms.
template <int SUM_COUNT, class AddTerms>
__device__ inline void sum_in_order(int length, double (&sums)[SUM_COUNT], AddTerms add_terms) {
    const int vectorized_length = length - length % LANES;
    for (int s = 0; s < SUM_COUNT; ++s) sums[s] = 0;
#pragma unroll 8
    for (int k = threadIdx.x % LANES; k < vectorized_length; k += LANES) add_terms(k, sums);
    // Addition commutes, so every lane's butterfly equals adding the upper half to the lower.
    for (int s = 0; s < SUM_COUNT; ++s) sums[s] = reduce_group(sums[s], Sum());
#pragma unroll 1
    for (int k = vectorized_length; k < length; ++k) add_terms(k, sums);
}

template <class A, class B>
__device__ inline double compute_squared_distance(A a, B b, int length) {
    double sum[1];
    sum_in_order(length, sum, [=](int k, double* sums) {
        const double difference = a(k) - b(k);
        sums[0] += difference * difference;
    });
    return sum[0];
}

__device__ inline bool is_safe_norm(double norm) { return 1 / SAFE_NORM < norm && norm < SAFE_NORM; }

// Returns -1 if a squared norm is outside the safe range.
template <class A, class B>
__device__ inline double compute_cosine_distance(A a, B b, int length) {
    double products[3];
    sum_in_order(length, products, [=](int k, double* sums) {
        const double x = a(k), y = b(k);
        sums[0] += x * x, sums[1] += x * y, sums[2] += y * y;
    });
    const double aa = products[0], ab = products[1], bb = products[2];
    if (!is_safe_norm(aa) || !is_safe_norm(bb)) return -1;
    const double cosine = copysign(sqrt(fmin(ab * ab / (aa * bb), 1.0)), ab);
    if (1.0 - cosine >= NEARLY_PARALLEL) return 1.0 - cosine;
    const double across = compute_squared_distance(
        [=](int k) { return a(k) * bb; }, [=](int k) { return b(k) * ab; }, length);
    return across / (aa * bb * bb) / (1.0 + cosine);
}

// Returns a power of two that brings the row's squared norm into the safe range, unless it is 0.
template <class Element>
__device__ inline double compute_safe_weight(const Element* row, int length) {
    double magnitude = 0;
    for (int k = threadIdx.x % LANES; k < length; k += LANES) {
        magnitude = fmax(magnitude, fabs(to_double(row[k])));
    }
    int exponent;
    frexp(reduce_group(magnitude, Max()), &exponent);
    return ldexp(1.0, min(-exponent, 1000));
}

// A row's unit vector is row * weight * inverse_norm. The inverse norm of a zero row is 0.
struct Normalizer { double weight, inverse_norm; };

template <class Element>
__device__ inline Normalizer compute_normalizer(const Element* row, int length) {
    double weight = 1, norm[1];
    for (int attempt = 0; attempt < 2; ++attempt) {
        sum_in_order(length, norm, [=](int k, double* sums) {
            const double x = to_double(row[k]) * weight;
            sums[0] += x * x;
        });
        if (attempt || is_safe_norm(norm[0])) break;
        weight = compute_safe_weight(row, length);
    }
    return {weight, norm[0] == 0 ? 0.0 : 1 / sqrt(norm[0])};
}

template <class A, class B>
__device__ __noinline__ double compute_rescaled_cosine_distance(const A* a, const B* b, int length) {
    const double a_weight = compute_safe_weight(a, length), b_weight = compute_safe_weight(b, length);
    const double distance = compute_cosine_distance(
        [=](int k) { return to_double(a[k]) * a_weight; },
        [=](int k) { return to_double(b[k]) * b_weight; }, length);
    return distance < 0 ? 1.0 : distance;  // only a zero row is still unsafe
}

template <class A, class B>
__device__ inline double compute_row_distance(const A* a, const B* b, int length) {
    const auto x = [=](int k) { return to_double(a[k]); };
    const auto y = [=](int k) { return to_double(b[k]); };
    if (KERNEL_ID == COSINE_KERNEL) {
        const double distance = compute_cosine_distance(x, y, length);
        return distance < 0 ? compute_rescaled_cosine_distance(a, b, length) : distance;
    }
    if (KERNEL_ID == INNER_PRODUCT_KERNEL) {
        double product[1];
        sum_in_order(length, product, [=](int k, double* sums) { sums[0] += x(k) * y(k); });
        return 0.0 - product[0];
    }
    return compute_squared_distance(x, y, length);
}

__device__ inline double compute_base_distance(const Source& source, Index row, Index column) {
    const QUERY_ELEMENT* query = source.query.values + source.query.locate(row) * source.row_stride;
    column = source.gallery.locate(column);
    if (KERNEL_ID == MATRIX_KERNEL) return to_double(query[column * source.column_stride]);
    const GALLERY_ELEMENT* item = source.gallery.values + column * source.row_stride;
    return compute_row_distance(query, item, (int)source.row_stride);
}

// Sums the minima of two sparse vectors in the order of their indices.
__device__ __noinline__ double compute_intersection(SparseRows vectors, Index a, Index b) {
    const Index a_stop = vectors.offsets[a + 1], b_stop = vectors.offsets[b + 1];
    double total = 0;
    for (Index first = vectors.offsets[a]; first < a_stop; first += LANES) {
        const Index p = first + threadIdx.x % LANES;
        double term = 0;
        if (p < a_stop) {
            const int index = vectors.indices[p];
            const Index q = find_partition_point(
                vectors.offsets[b], b_stop, [=](Index i) { return vectors.indices[i] < index; });
            if (q < b_stop && vectors.indices[q] == index) term = fmin(vectors.values[p], vectors.values[q]);
        }
        for (int lane = 0; lane < LANES; ++lane) total += __shfl_sync(get_group_mask(), term, lane, LANES);
    }
    return total;
}

__device__ inline double apply_reranking(const Reranking& reranking, Index query, Index item, double base) {
    if (!reranking.vectors.offsets) return base;
    const double intersection = compute_intersection(
        reranking.vectors, reranking.query_vector_indices[query], reranking.gallery_vector_indices[item]);
    const double jaccard = fmax(1 - intersection / (2 - intersection), 0.0);
    double normalized = base / reranking.normalizers[query];
    if (reranking.exponent == 2) normalized *= normalized;
    return (1 - reranking.weight) * jaccard + reranking.weight * normalized;
}

__device__ inline double compute_distance(const Source& source, Index query, Index item) {
    return apply_reranking(source.reranking, query, item, compute_base_distance(source, query, item));
}
