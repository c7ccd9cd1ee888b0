// The softmax of each row, and its error.
//
// Layout: (rows, columns) matrices. Work: a group takes a share of the rows, one at a time.
// Defines: none.
#include "dialect.cl"
#include "err_input.inc"

#define FOR_GROUP_ROWS(at, rows, columns)                                            \
    for (int at = min(GROUP * CEIL_DIV(rows, GROUPS), rows) * (columns),             \
             at##_end = min((GROUP + 1) * CEIL_DIV(rows, GROUPS), rows) * (columns); \
         at < at##_end; at += (columns))

// The values past the row's end count as minus infinity.
FUNCTION realv load_logits(GLOBAL const real* from, int left) {
    return to_realv(vector_indices()) < SPLAT(left) ? load(from, left) : SPLAT(-INFINITY);
}

KERNEL void softmax(GLOBAL const real* input, GLOBAL real* output, int rows, int columns) {
    SHARED real scratch[LANES];
    FOR_GROUP_ROWS(at, rows, columns) {
        realv peaks = SPLAT(-INFINITY), sums = ZERO;
        FOR_LANES(i, 0, columns, VECTOR)
            peaks = fmax(peaks, load_logits(input + at + i, columns - i));
        const real peak = group_max(vector_max(peaks), scratch);
        FOR_LANES(i, 0, columns, VECTOR) {
            const realv powers = exp(load_logits(input + at + i, columns - i) - peak);
            store(powers, output + at + i, columns - i);
            sums += powers;
        }
        const real sum = group_sum(vector_sum(sums), scratch);
        FOR_LANES(i, 0, columns, VECTOR)
            store(load(output + at + i, columns - i) / sum, output + at + i, columns - i);
    }
}

KERNEL void pass_errors(GLOBAL const real* output, GLOBAL const real* err_output,
                        GLOBAL real* err_input, real alpha, real beta, int rows, int columns) {
    SHARED real scratch[LANES];
    FOR_GROUP_ROWS(at, rows, columns) {
        realv sums = ZERO;
        FOR_LANES(i, 0, columns, VECTOR)
            sums += load(output + at + i, columns - i) * load(err_output + at + i, columns - i);
        const real mean = group_sum(vector_sum(sums), scratch);
        FOR_LANES(i, 0, columns, VECTOR) {
            const int left = columns - i;
            const realv error = load(err_output + at + i, left) - mean;
            store_error(error * load(output + at + i, left), err_input + at + i, left, alpha, beta);
        }
    }
}
