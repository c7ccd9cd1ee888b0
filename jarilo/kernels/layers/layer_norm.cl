// Layer normalization, and RMSNorm. A row is read several times over, but only once from memory.
//
// Layout: (rows, COLUMNS) matrices. `moments` is (rows, 2): the mean, and 1 / deviation.
// Work: a group takes a share of the rows, one at a time; `sum_errors` as in columns.inc.
// Defines: COLUMNS; CENTRES, without which the mean counts as 0 and there is no shift;
// and those of normalization.inc.
#include "dialect.cl"
#include "err_input.inc"
#include "normalization.inc"

#define FOR_GROUP_ROWS(row, rows)                                                             \
    for (int row = chunk_start(GROUP, GROUPS, rows),                                          \
             row##_end = chunk_start(GROUP + 1, GROUPS, rows); row < row##_end; row++)

#define SHIFT(i, count) (CENTRES ? load(shift + (i), count) : ZERO)

// The values past the row's end are zero, and add nothing to a sum.
FUNCTION realv load_offsets(GLOBAL const real* row, int i, real from) {
    const realv offsets = load(row + i, COLUMNS - i) - from;
    if (COLUMNS % VECTOR == 0) return offsets;
    return to_realv(vector_indices()) < SPLAT(COLUMNS - i) ? offsets : ZERO;
}

FUNCTION real row_mean(realv sums, SHARED_POINTER real* scratch) {
    return group_sum(vector_sum(sums), scratch) / COLUMNS;
}

KERNEL void normalize_rows(GLOBAL const real* input, GLOBAL const real* scale,
                           GLOBAL const real* shift, GLOBAL real* moments, GLOBAL real* output,
                           real epsilon, GLOBAL const int* used, int rows) {
    SHARED real scratch[LANES];
    FOR_GROUP_ROWS(row, IN_USE(used, rows)) {
        GLOBAL const real* x = input + row * COLUMNS;
        realv sums = ZERO, squares = ZERO;
        if (CENTRES) FOR_LANES(i, 0, COLUMNS, VECTOR) sums += load_offsets(x, i, x[0]);
        const real mean = CENTRES ? x[0] + row_mean(sums, scratch) : 0;
        FOR_LANES(i, 0, COLUMNS, VECTOR) {
            const realv centred = load_offsets(x, i, mean);
            squares += centred * centred;
        }
        const real inverse = 1 / sqrt(row_mean(squares, scratch) + epsilon);
        FOR_LANES(i, 0, COLUMNS, VECTOR) {
            const int count = COLUMNS - i;
            const realv standard = (load(x + i, count) - mean) * inverse;
            const realv argument = standard * load(scale + i, count) + SHIFT(i, count);
            store(activate(argument), output + row * COLUMNS + i, count);
        }
        if (LANE == 0) {
            moments[2 * row] = mean;
            moments[2 * row + 1] = inverse;
        }
    }
}

// The standardized input, and the error before the activation.
typedef struct {
    realv standard, error;
} Cell;

FUNCTION Cell load_cell(GLOBAL const real* input, GLOBAL const real* scale,
                        GLOBAL const real* shift, GLOBAL const real* moments,
                        GLOBAL const real* err_output, GLOBAL const real* slopes, int row,
                        int column, int count) {
    const int at = row * COLUMNS + column;
    Cell cell;
    cell.standard = (load(input + at, count) - moments[2 * row]) * moments[2 * row + 1];
    const realv scaled = cell.standard * load(scale + column, count);
    const realv argument = scaled + SHIFT(column, count);
    cell.error = load(err_output + at, count) * slope_at(argument, slopes, at, count);
    return cell;
}

// Each chunk's part of the gradients of the scale and the shift.
KERNEL void sum_errors(GLOBAL const real* input, GLOBAL const real* scale, GLOBAL const real* shift,
                       GLOBAL const real* moments, GLOBAL const real* err_output,
                       GLOBAL const real* slopes, GLOBAL real* chunk_sums, GLOBAL const int* used,
                       int most, int columns, int strips) {
    SHARED real scratch[2 * LANES];
    const int rows = IN_USE(used, most);
    const Part part = backwards(OWN_PART(columns, strips));
    Sums sums[LANE_VECTORS];
    clear_sums(sums, part);
    FOR_CELLS(row, j, at, part, rows) {
        const Cell cell = load_cell(input, scale, shift, moments, err_output, slopes, row,
                                    column_of(part, j), VECTOR);
        sums[j].first += cell.error * cell.standard;
        sums[j].second += cell.error;
    }
    gather_sums(sums, scratch);
    store_chunk(sums, part, chunk_sums);
}

KERNEL void pass_errors(GLOBAL const real* input, GLOBAL const real* scale,
                        GLOBAL const real* shift, GLOBAL const real* moments,
                        GLOBAL const real* err_output, GLOBAL const real* slopes,
                        GLOBAL real* err_input, real alpha, real beta, GLOBAL const int* used,
                        int rows) {
    SHARED real scratch[LANES];
    FOR_GROUP_ROWS(row, IN_USE(used, rows)) {
        realv sums = ZERO, products = ZERO;
        FOR_LANES(i, 0, COLUMNS, VECTOR) {
            const Cell cell =
                load_cell(input, scale, shift, moments, err_output, slopes, row, i, COLUMNS - i);
            const realv error = cell.error * load(scale + i, COLUMNS - i);
            sums += error;
            products += error * cell.standard;
        }
        const real level = CENTRES ? row_mean(sums, scratch) : 0;
        const real slope = row_mean(products, scratch);
        FOR_LANES(i, 0, COLUMNS, VECTOR) {
            const Cell cell =
                load_cell(input, scale, shift, moments, err_output, slopes, row, i, COLUMNS - i);
            const realv error = cell.error * load(scale + i, COLUMNS - i);
            const realv gradient = (error - level - cell.standard * slope) * moments[2 * row + 1];
            store_error(gradient, err_input + row * COLUMNS + i, COLUMNS - i, alpha, beta);
        }
    }
}
