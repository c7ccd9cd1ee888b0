// What the losses share: the divisor of a step's gradient, and the running totals.
//
// A group takes `span` items of one row, so a row has `parts` groups. Each group has its own four
// `totals`, which the host adds up: the weighted loss, the weight, the error that is reported, and
// the targets. Rows from *valid_rows on are spare, and get an err_output of zero.
#include "dialect.cl"

// What the whole step counts, on all ranks: *count, or else `each` for every sample.
FUNCTION real divisor_of(GLOBAL const real* count, GLOBAL const int* global_rows, int each,
                         int mean) {
    const real total = count ? *count : (real)*global_rows * each;
    return mean && total > 0 ? total : 1;
}

FUNCTION void add_to_totals(GLOBAL real* totals, real loss, real weight, real error, real targets) {
    if (LANE != 0) return;
    totals[0] += loss;
    totals[1] += weight;
    totals[2] += error;
    totals[3] += targets;
}

#define SUM_OVER_GROUP(values) group_sum(vector_sum(values), scratch)
// `values` in the first `count` places of a vector, and `rest` in the others.
#define FIRST(count, values, rest) (to_realv(vector_indices()) < SPLAT(count) ? (values) : (rest))
