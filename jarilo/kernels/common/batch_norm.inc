// Batch normalization: two passes over the input forward, and two over it and the error backward.
//
// Layout: (samples * pixels, COLUMNS) matrices, of which the first *valid_rows samples are in use.
// The others count in no sum, and get an output and a gradient of zero.
// Work: as in columns.inc.
// Defines: those of normalization.inc.
#include "normalization.inc"

FUNCTION int rows_in_use(GLOBAL const int* valid_rows, int samples, int pixels) {
    return max(min(*valid_rows, samples), 0) * pixels;
}

// For the lane's columns, the activation's argument is (x - mean) * gain + shift.
typedef struct {
    realv mean[LANE_VECTORS], inverse[LANE_VECTORS], gain[LANE_VECTORS], shift[LANE_VECTORS];
} Line;

FUNCTION void load_line(Line* line, GLOBAL const real* mean, GLOBAL const real* variance,
                        GLOBAL const real* scale, GLOBAL const real* shift, real epsilon) {
    FOR_COLUMNS(j, column, count) {
        line->mean[j] = load(mean + column, count);
        line->inverse[j] = SPLAT(1) / sqrt(load(variance + column, count) + epsilon);
        line->gain[j] = load(scale + column, count) * line->inverse[j];
        line->shift[j] = load(shift + column, count);
    }
}

FUNCTION realv argument(realv centred, const Line* line, int j) {
    return centred * line->gain[j] + line->shift[j];
}

// Each chunk's mean, and its sum of squares about that. Sums are taken about the chunk's first
// row, so that a large mean does not cancel the variance's digits.
KERNEL void measure_chunks(GLOBAL const real* input, GLOBAL real* chunk_moments,
                           GLOBAL const int* valid_rows, int samples, int pixels) {
    SHARED real scratch[2 * LANES];
    const int rows = rows_in_use(valid_rows, samples, pixels);
    const int start = chunk_start(CHUNK, CHUNKS, rows);
    const int size = chunk_start(CHUNK + 1, CHUNKS, rows) - start;
    realv pivot[LANE_VECTORS];
    FOR_COLUMNS(j, column, count)
        pivot[j] = size ? load(input + start * COLUMNS + column, count) : ZERO;
    Sums sums;
    clear_sums(&sums);
    FOR_ROWS(row, rows) FOR_COLUMNS(j, column, count) {
        const realv offset = load(input + row * COLUMNS + column, count) - pivot[j];
        sums.first[j] += offset;
        sums.second[j] += offset * offset;
    }
    gather_sums(&sums, scratch);
    GLOBAL real* own = chunk_moments + 2 * CHUNK * COLUMNS;
    if (IS_TOP_LANE) FOR_COLUMNS(j, column, count) {
        const realv offset = sums.first[j] / SPLAT(max(size, 1));
        store(pivot[j] + offset, own + column, count);
        store(sums.second[j] - offset * sums.first[j], own + COLUMNS + column, count);
    }
}

FUNCTION void move_towards(realv value, GLOBAL real* running, int count, real momentum) {
    store((1 - momentum) * load(running, count) + momentum * value, running, count);
}

// The minibatch's moments from the chunks', after Chan, Golub and LeVeque (1979).
KERNEL void merge_chunks(GLOBAL const real* chunk_moments, GLOBAL real* mean, GLOBAL real* variance,
                         GLOBAL real* running_mean, GLOBAL real* running_variance, real momentum,
                         int chunks, GLOBAL const int* valid_rows, int samples, int pixels) {
    SHARED real scratch[2 * LANES];
    const int rows = rows_in_use(valid_rows, samples, pixels);
    Sums sums;
    clear_sums(&sums);
    FOR_ROWS(chunk, chunks) FOR_COLUMNS(j, column, count) {
        const real size = chunk_start(chunk + 1, chunks, rows) - chunk_start(chunk, chunks, rows);
        GLOBAL const real* own = chunk_moments + 2 * chunk * COLUMNS + column;
        const realv offset = load(own, count) - load(chunk_moments + column, count);
        sums.first[j] += size * offset;
        sums.second[j] += size * offset * offset + load(own + COLUMNS, count);
    }
    gather_sums(&sums, scratch);
    if (IS_TOP_LANE) FOR_COLUMNS(j, column, count) {
        const realv offset = sums.first[j] / SPLAT(max(rows, 1));
        const realv centre = load(chunk_moments + column, count) + offset;
        realv squares = sums.second[j] - offset * sums.first[j];
        squares = squares < ZERO ? ZERO : squares;  // Unlike fmax, this lets a NaN through.
        store(centre, mean + column, count);
        store(squares / SPLAT(max(rows, 1)), variance + column, count);
        if (rows > 1) {
            move_towards(centre, running_mean + column, count, momentum);
            move_towards(squares / SPLAT(rows - 1), running_variance + column, count, momentum);
        }
    }
}

KERNEL void normalize_columns(GLOBAL const real* input, GLOBAL real* output,
                              GLOBAL const real* mean, GLOBAL const real* variance,
                              GLOBAL const real* scale, GLOBAL const real* shift, real epsilon,
                              GLOBAL const int* valid_rows, int samples, int pixels) {
    const int rows = rows_in_use(valid_rows, samples, pixels);
    Line line;
    load_line(&line, mean, variance, scale, shift, epsilon);
    FOR_ROWS(row, samples * pixels) FOR_COLUMNS(j, column, count) {
        const int at = row * COLUMNS + column;
        const realv centred = load(input + at, count) - line.mean[j];
        const realv result = activate(argument(centred, &line, j));
        store(row < rows ? result : ZERO, output + at, count);
    }
}

// Each chunk's part of the gradients of the scale and the shift.
KERNEL void sum_errors(GLOBAL const real* input, GLOBAL const real* err_output,
                       GLOBAL const real* slopes, GLOBAL real* chunk_sums, GLOBAL const real* mean,
                       GLOBAL const real* variance, GLOBAL const real* scale,
                       GLOBAL const real* shift, real epsilon, GLOBAL const int* valid_rows,
                       int samples, int pixels) {
    SHARED real scratch[2 * LANES];
    const int rows = rows_in_use(valid_rows, samples, pixels);
    Line line;
    load_line(&line, mean, variance, scale, shift, epsilon);
    Sums sums;
    clear_sums(&sums);
    FOR_ROWS(row, rows) FOR_COLUMNS(j, column, count) {
        const int at = row * COLUMNS + column;
        const realv centred = load(input + at, count) - line.mean[j];
        const realv slope = slope_at(argument(centred, &line, j), slopes, at, count);
        const realv error = load(err_output + at, count) * slope;
        sums.first[j] += error * centred;
        sums.second[j] += error;
    }
    FOR_COLUMNS(j, column, count) sums.first[j] *= line.inverse[j];
    store_chunk(&sums, scratch, chunk_sums);
}

// The two gradients are null if the moments are the running ones, which no input has moved.
KERNEL void pass_errors(GLOBAL const real* input, GLOBAL const real* err_output,
                        GLOBAL const real* slopes, GLOBAL const real* gradient_scale,
                        GLOBAL const real* gradient_shift, GLOBAL real* err_input, real alpha,
                        real beta, GLOBAL const real* mean, GLOBAL const real* variance,
                        GLOBAL const real* scale, GLOBAL const real* shift, real epsilon,
                        GLOBAL const int* valid_rows, int samples, int pixels) {
    const int rows = rows_in_use(valid_rows, samples, pixels);
    Line line;
    load_line(&line, mean, variance, scale, shift, epsilon);
    Sums means;
    clear_sums(&means);
    if (gradient_scale && rows) FOR_COLUMNS(j, column, count) {
        means.first[j] = load(gradient_scale + column, count) * line.inverse[j] / SPLAT(rows);
        means.second[j] = load(gradient_shift + column, count) / SPLAT(rows);
    }
    FOR_ROWS(row, samples * pixels) FOR_COLUMNS(j, column, count) {
        const int at = row * COLUMNS + column;
        const realv centred = load(input + at, count) - line.mean[j];
        const realv slope = slope_at(argument(centred, &line, j), slopes, at, count);
        const realv error = load(err_output + at, count) * slope;
        const realv gradient = line.gain[j] * (error - means.second[j] - centred * means.first[j]);
        store_error(row < rows ? gradient : ZERO, err_input + at, count, alpha, beta);
    }
}
