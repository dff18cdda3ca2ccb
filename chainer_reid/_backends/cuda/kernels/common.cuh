// Types and device functions that all kernels share. launch.py defines the upper-case constants.
// Every struct mirrors a NamedTuple of the same name, and has only 8-byte fields.

typedef long long Index;
typedef unsigned long long Counter;

constexpr int WARP_SIZE = 32;
constexpr int GROUP_COUNT = BLOCK_SIZE / LANES;  // a group is the LANES threads of one exact sum

#define INFINITE __int_as_float(0x7f800000)
#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK_SIZE)

struct Half { unsigned short bits; };

// CuPy compiles with flush-to-zero, under which a cast would lose subnormal values.
// Inline PTX also makes the CUDA headers unnecessary.
#ifdef __CUDACC__
__device__ inline double widen_float(float value) {
    double result;
    asm("cvt.f64.f32 %0, %1;" : "=d"(result) : "f"(value));
    return result;
}
__device__ inline float widen_half(unsigned short bits) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
    return result;
}
__device__ inline unsigned short round_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

__device__ inline double to_double(double value) { return value; }
__device__ inline double to_double(float value) { return widen_float(value); }
__device__ inline double to_double(Half value) { return widen_float(widen_half(value.bits)); }

__device__ inline Index get_thread_index() { return (Index)blockIdx.x * BLOCK_SIZE + threadIdx.x; }

__device__ inline unsigned get_group_mask() { return 0xffffu << (threadIdx.x & LANES); }

struct Sum { __device__ double operator()(double a, double b) const { return a + b; } };
struct Max { __device__ double operator()(double a, double b) const { return fmax(a, b); } };
struct Min { __device__ double operator()(double a, double b) const { return fmin(a, b); } };

// Returns the result to every thread of the group.
template <class Operator>
__device__ inline double reduce_group(double value, Operator combine) {
    for (int half = LANES / 2; half; half /= 2) {
        value = combine(value, __shfl_xor_sync(get_group_mask(), value, half));
    }
    return value;
}

// Returns the result to every thread of the block.
template <class Operator>
__device__ inline double reduce_block(double value, Operator combine) {
    __shared__ double partials[GROUP_COUNT];
    value = reduce_group(value, combine);
    __syncthreads();
    if (threadIdx.x % LANES == 0) partials[threadIdx.x / LANES] = value;
    __syncthreads();
    value = partials[0];
    for (int group = 1; group < GROUP_COUNT; ++group) value = combine(value, partials[group]);
    return value;
}

// Returns the first index in [start, stop) at which is_before is false, or stop.
template <class Integer, class Predicate>
__device__ inline Integer find_partition_point(Integer start, Integer stop, Predicate is_before) {
    while (start < stop) {
        const Integer middle = start + ((stop - start) >> 1);
        if (is_before(middle)) start = middle + 1;
        else stop = middle;
    }
    return start;
}

// Sorts by (distance, index) with a bitonic network. The whole block calls it.
__device__ inline void sort_entries(double* distances, Index* indices, int count) {
    __syncthreads();
    for (int size = 2; size / 2 < count; size *= 2) {
        for (int stride = size / 2; stride; stride /= 2) {
            for (int i = threadIdx.x; i < count; i += BLOCK_SIZE) {
                const int j = i ^ (2 * stride == size ? size - 1 : stride);
                if (j <= i || j >= count) continue;
                const double first = distances[i], second = distances[j];
                if (second < first || (second == first && indices[j] < indices[i])) {
                    const Index index = indices[i];
                    distances[i] = second, distances[j] = first;
                    indices[i] = indices[j], indices[j] = index;
                }
            }
            __syncthreads();
        }
    }
}

// Row i is array row row_indices[i], or, without those, i - first_index.
template <class Element>
struct Rows {
    const Element* values;
    const Index* row_indices;
    Index first_index;

    __device__ Index locate(Index i) const { return row_indices ? row_indices[i] : i - first_index; }
};

struct SparseRows {
    const Index* offsets;
    const int* indices;
    const double* values;
};

struct IndexLists {
    const Index *starts, *stops, *indices;

    __device__ bool contains(Index list, Index value) const {
        const Index* entries = indices;
        const Index entry = find_partition_point(
            starts[list], stops[list], [=](Index i) { return entries[i] < value; });
        return entry < stops[list] && entries[entry] == value;
    }
};

struct Keys {
    const Index *query, *gallery;  // (key_count, query_count) and (key_count, gallery_count)
    Index key_count;
};

// protocols/pair_rule.py defines the rule. Absent parts are null; without ids, nothing is ignored.
struct DeviceRule {
    const Index *query_ids, *gallery_ids;
    Index query_count, gallery_count;
    Keys match_keys, non_match_keys;
    IndexLists positives, ignored;
    const bool* mask;
};

__device__ inline int classify_pair(const DeviceRule& rule, Index query, Index item) {
    if (!rule.query_ids) return NON_MATCH;
    if (rule.mask && !rule.mask[query * rule.gallery_count + item]) return IGNORED;
    if (rule.ignored.starts && rule.ignored.contains(query, item)) return IGNORED;
    const bool is_positive = rule.positives.starts ? rule.positives.contains(query, item)
                                                   : rule.query_ids[query] == rule.gallery_ids[item];
    const Keys keys = is_positive ? rule.match_keys : rule.non_match_keys;
#pragma unroll 1
    for (int key = 0; key < (int)keys.key_count; ++key) {
        if (keys.query[key * rule.query_count + query] == keys.gallery[key * rule.gallery_count + item]) {
            return IGNORED;
        }
    }
    return is_positive ? MATCH : NON_MATCH;
}

// Bounds on a block of distances, as _distances/screening.py defines them. Rows of values and the
// column terms are padded to a multiple of 4 with arbitrary values.
struct Tile {
    float* values;
    Index row_stride, row_count, column_count;
    const Index* query_indices;  // (row_count,)
    Index first_gallery_index;
    float *row_lower, *row_upper;
    const float *column_lower, *column_upper;
    const double* distance_scale;
};
