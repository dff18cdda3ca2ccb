// The batch-hard triplet losses. interface.py describes TripletOptions.
#include "exact_distances.cuh"

typedef QUERY_ELEMENT Real;

struct DeviceTripletOptions {
    Index has_margin;
    double margin, epsilon;
    Index has_ignore_label, ignore_label;
};

// Finds each anchor's hardest pairs. Its row of pair_values (size, size) holds approximate squared
// distances, and receives the derivatives of its penalty in half the squared distances. Its row of
// tie_weights receives the pairs' weights. statistics (3, size) receives its penalty, whether it
// counts in the mean, and whether it has a penalty. One block per anchor.
KERNEL mine_hard_pairs(
        const Real* features, const LABEL* labels, Index size, Index dimension_count,
        DeviceTripletOptions options, Real* pair_values, double* tie_weights, double* statistics) {
    const Index anchor = blockIdx.x;
    pair_values += anchor * size, tie_weights += anchor * size;
    const bool is_finite = pair_values[anchor] == 0;
    const auto is_ignored = [=](Index i) { return options.has_ignore_label && labels[i] == options.ignore_label; };
    const auto get_class = [=](Index j) {
        return is_ignored(anchor) || is_ignored(j) ? IGNORED : labels[j] == labels[anchor] ? MATCH : NON_MATCH;
    };
    double farthest, nearest;
    const auto find_extremes = [&](auto get_distance) {
        double positive = 0, negative = INFINITE;
        for (Index j = threadIdx.x; j < size; j += BLOCK_SIZE) {
            if (get_class(j) == MATCH) positive = fmax(positive, get_distance(j));
            if (get_class(j) == NON_MATCH) negative = fmin(negative, get_distance(j));
        }
        farthest = reduce_block(positive, Max()), nearest = reduce_block(negative, Min());
    };

    // Pairs within the rounding error of an extreme get exact distances, so that true ties are found.
    find_extremes([=](Index j) { return (double)pair_values[j]; });
    const bool is_single = sizeof(Real) == sizeof(float);
    const double slack = (dimension_count + 64) * (is_single ? 0x1p-23 : 0x1p-52);
    const double underflow = dimension_count * (is_single ? 0x1p-124 : 0x1p-1020);
    const double positive_limit = fmin(farthest, is_single ? 0x1p127 : 0x1p1023) * (1 - slack) - underflow;
    const double negative_limit = nearest * (1 + slack) + underflow;
    __shared__ int queue[BLOCK_SIZE], queue_size;
    for (Index first = 0; first < size; first += BLOCK_SIZE) {
        if (threadIdx.x == 0) queue_size = 0;
        __syncthreads();
        const Index j = first + threadIdx.x;
        if (j < size) {
            tie_weights[j] = __int_as_float(0x7fc00000);  // NaN equals no extreme
            if (get_class(j) == MATCH ? pair_values[j] >= positive_limit
                                      : get_class(j) == NON_MATCH && pair_values[j] <= negative_limit) {
                queue[atomicAdd(&queue_size, 1)] = threadIdx.x;
            }
        }
        __syncthreads();
        for (int entry = threadIdx.x / LANES; entry < queue_size; entry += GROUP_COUNT) {
            const Index other = first + queue[entry];
            const double distance = compute_row_distance(
                features + anchor * dimension_count, features + other * dimension_count, dimension_count);
            if (threadIdx.x % LANES == 0) tie_weights[other] = distance;
        }
        __syncthreads();
    }
    find_extremes([=](Index j) { return tie_weights[j]; });

    double positive_count = 0, positive_ties = 0, negative_ties = 0;
    for (Index j = threadIdx.x; j < size; j += BLOCK_SIZE) {
        positive_count += get_class(j) == MATCH;
        positive_ties += get_class(j) == MATCH && tie_weights[j] == farthest;
        negative_ties += get_class(j) == NON_MATCH && tie_weights[j] == nearest;
    }
    positive_count = reduce_block(positive_count, Sum());
    positive_ties = reduce_block(positive_ties, Sum()), negative_ties = reduce_block(negative_ties, Sum());
    const bool is_counted = positive_count > options.has_margin, is_active = is_counted && negative_ties > 0;
    const double positive = sqrt(farthest + options.epsilon), negative = sqrt(nearest + options.epsilon);
    const double difference = positive - negative;
    const double penalty = options.has_margin ? fmax(difference + options.margin, 0.0)
                                              : fmax(difference, 0.0) + log1p(exp(-fabs(difference)));
    const double derivative = options.has_margin ? penalty > 0 : -expm1(-penalty);
    for (Index j = threadIdx.x; j < size; j += BLOCK_SIZE) {
        const bool is_positive = get_class(j) == MATCH;
        const bool is_hardest = is_active && tie_weights[j] == (is_positive ? farthest : nearest);
        const double weight = !is_hardest ? 0 : is_positive ? 1 / positive_ties : -1 / negative_ties;
        // The distance of equal rows has no direction: give it no weight, and avoid 1 / 0.
        pair_values[j] = is_hardest && tie_weights[j] > 0 ? derivative * weight / (is_positive ? positive : negative) : 0;
        tie_weights[j] = weight;
    }
    if (threadIdx.x) return;
    statistics[anchor] = !is_finite ? __int_as_float(0x7fc00000) : is_active ? penalty : 0;
    statistics[size + anchor] = is_counted, statistics[2 * size + anchor] = is_active;
}

// Writes the mean penalty, and the weight of an anchor in it. Both are NaN if a penalty is. One block.
KERNEL average_penalties(const double* statistics, Index size, Real* loss, double* normalizer) {
    double total = 0, count = 0;
    for (Index anchor = threadIdx.x; anchor < size; anchor += BLOCK_SIZE) {
        total += statistics[anchor], count += statistics[size + anchor];
    }
    total = reduce_block(total, Sum()), count = fmax(reduce_block(count, Sum()), 1.0);
    if (threadIdx.x == 0) *loss = total / count, *normalizer = total == total ? 1 / count : total;
}
