// Validation of rows, and their rounding to float16. QUERY_ELEMENT is the type of any rows here.
#include "exact_distances.cuh"

constexpr int SAMPLE_SIZE = 31;
constexpr float MAX_HALF = 65504.f, MIN_NORMAL_HALF = 0x1p-14f;

struct ErrorModel { double norm_weight, residual_weight, scale_weight, constant; };

// Lowers *first_invalid_row to each row with a value that is not under limit. One group per row
// and run of SCAN_LENGTH columns.
KERNEL find_invalid_row(
        const QUERY_ELEMENT* values, Index row_count, Index column_count, Index row_stride,
        Index column_stride, double limit, Counter* first_invalid_row) {
    const Index run_count = (column_count + SCAN_LENGTH - 1) / SCAN_LENGTH;
    const Index run = get_thread_index() / LANES, row = run / run_count;
    if (row >= row_count) return;
    const Index start = run % run_count * SCAN_LENGTH, stop = min(start + SCAN_LENGTH, column_count);
    bool is_valid = true;
#pragma unroll 8
    for (Index column = start + threadIdx.x % LANES; column < stop; column += LANES) {
        is_valid &= fabs(to_double(values[row * row_stride + column * column_stride])) < limit;
    }
    if (!is_valid) atomicMin(first_invalid_row, (Counter)row);
}

template <class Value>
__device__ inline double compute_median(int count, Value get_value) {
    double values[SAMPLE_SIZE], median = 0;
#pragma unroll
    for (int i = 0; i < SAMPLE_SIZE; ++i) values[i] = i < count ? get_value(i) : (double)INFINITE;
#pragma unroll
    for (int i = 0; i < SAMPLE_SIZE; ++i) {
        int rank = 0;
#pragma unroll
        for (int j = 0; j < SAMPLE_SIZE; ++j) rank += j < i ? values[j] <= values[i] : values[j] < values[i];
        if (rank == count / 2) median = values[i];
    }
    return median;
}

// Chooses center (dimension_count,) and scales (2,): the rows' scale, and the distances'. Any
// choice gives correct results, and medians of a sample resist outliers. One block.
KERNEL choose_center_and_scale(
        Rows<QUERY_ELEMENT> rows, Index row_count, Index dimension_count,
        double* center, double* scales) {
    __shared__ const QUERY_ELEMENT* sample[SAMPLE_SIZE];
    __shared__ Normalizer normalizers[SAMPLE_SIZE];
    __shared__ double magnitudes[SAMPLE_SIZE];
    const int count = min(row_count, (Index)SAMPLE_SIZE), lane = threadIdx.x % LANES;
    for (int i = threadIdx.x / LANES; i < count; i += GROUP_COUNT) {
        const QUERY_ELEMENT* row = rows.values + rows.locate(i * row_count / count) * dimension_count;
        Normalizer normalizer = {1, 1};
        if (KERNEL_ID == COSINE_KERNEL) normalizer = compute_normalizer(row, dimension_count);
        if (lane == 0) sample[i] = row, normalizers[i] = normalizer;
    }
    __syncthreads();
    const auto read = [&](int i, int k) {
        return to_double(sample[i][k]) * normalizers[i].weight * normalizers[i].inverse_norm;
    };
    for (int k = threadIdx.x; k < dimension_count; k += BLOCK_SIZE) {
        center[k] = KERNEL_ID == INNER_PRODUCT_KERNEL ? 0 : compute_median(count, [&](int i) { return read(i, k); });
    }
    __syncthreads();
    for (int i = threadIdx.x / LANES; i < count; i += GROUP_COUNT) {
        double magnitude = 0;
        for (int k = lane; k < dimension_count; k += LANES) {
            magnitude = fmax(magnitude, fmax(fabs(read(i, k) - center[k]), fabs(center[k]) * 0x1p-24));
        }
        magnitude = reduce_group(magnitude, Max());
        if (lane == 0) magnitudes[i] = magnitude;
    }
    __syncthreads();
    if (threadIdx.x) return;
    // A typical row's largest coordinate is scaled to about 2^6, the middle of float16's range.
    double magnitude = compute_median(count, [&](int i) { return magnitudes[i]; });
    if (magnitude == 0) {
        for (int i = 0; i < count; ++i) magnitude = fmax(magnitude, magnitudes[i]);
    }
    int exponent;
    frexp(magnitude, &exponent);
    scales[0] = ldexp(1.0, max(-400, min(6 - exponent, 400)));
    scales[1] = scales[0] * scales[0] * (KERNEL_ID == SQUARED_EUCLIDEAN_KERNEL ? 1 : 2);
}

// Rounds the rows indices[i], or first_index + i, to quantized (row_count, padded_dimension_count).
// The bounds use each row's measured residual, so clamping and flushing need no case of their own.
// One group per row.
KERNEL quantize_rows(
        Rows<QUERY_ELEMENT> rows, const Index* indices, Index first_index, Index row_count,
        Index dimension_count, Index padded_dimension_count, const double* center,
        const double* scales, ErrorModel model, Half* quantized, float* lower_terms, float* upper_terms) {
    const Index i = get_thread_index() / LANES;
    if (i >= row_count) return;
    const QUERY_ELEMENT* row = rows.values + rows.locate(indices ? indices[i] : first_index + i) * dimension_count;
    Normalizer normalizer = {1, 1};
    if (KERNEL_ID == COSINE_KERNEL) normalizer = compute_normalizer(row, dimension_count);
    const double scale = scales[0];
    double norm = 0, residual = 0;
#pragma unroll 4
    for (int k = threadIdx.x % LANES; k < (int)padded_dimension_count; k += LANES) {
        double value = 0;
        if (k < dimension_count) {
            value = (to_double(row[k]) * normalizer.weight * normalizer.inverse_norm - center[k]) * scale;
        }
        const float clamped = fminf(fmaxf((float)value, -MAX_HALF), MAX_HALF);
        const Half rounded = {round_to_half(fabsf(clamped) < MIN_NORMAL_HALF ? 0.f : clamped)};
        const double error = value - to_double(rounded);
        quantized[i * padded_dimension_count + k] = rounded;
        norm += value * value, residual += error * error;
    }
    norm = reduce_group(norm, Sum()), residual = reduce_group(residual, Sum());
    if (threadIdx.x % LANES) return;
    // A zero row is at cosine distance 1 from everything, as if it were orthogonal to all.
    if (normalizer.inverse_norm == 0) norm += scale * scale;
    const double term = KERNEL_ID == INNER_PRODUCT_KERNEL ? 0 : norm;
    const double error = model.norm_weight * norm + model.residual_weight * residual
                         + model.scale_weight * scale * scale + model.constant;
    lower_terms[i] = norm < MAX_SCALED_NORM ? __double2float_rd(term - error) : -INFINITE;
    upper_terms[i] = norm < MAX_SCALED_NORM ? __double2float_ru(term + error) : INFINITE;
}
