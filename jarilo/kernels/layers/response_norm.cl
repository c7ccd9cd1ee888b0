// Local response normalization: y = x / d^beta, where d = k + alpha * the sum of x^2 over the
// channels within `reach`. The forward pass leaves y / d in `ratios` for the backward one.
//
// Layout: (rows, channels) matrices. Work: the groups share the matrix.
// Defines: none.
#include "dialect.cl"
#include "err_input.inc"

// The vector that starts at the flat index `at`. What lies outside the array is zero.
FUNCTION realv load_clipped(GLOBAL const real* values, int at, int size) {
    if (at >= 0 && at + VECTOR <= size) return load_whole(values + at);
    real part[VECTOR];
    for (int i = 0; i < VECTOR; i++) part[i] = at + i >= 0 && at + i < size ? values[at + i] : 0;
    return load_whole(part);
}

// For a vector of channels, the sums of a * b over their windows.
FUNCTION realv window_sum(GLOBAL const real* a, GLOBAL const real* b, int row, int column, int rows,
                          int channels, int reach) {
    const realv own = to_realv(vector_indices() + column);
    realv sum = ZERO;
    for (int offset = -reach; offset <= reach; offset++) {
        const int at = row * channels + column + offset, size = rows * channels;
        const realv product = load_clipped(a, at, size) * load_clipped(b, at, size);
        sum += own >= SPLAT(-offset) && own < SPLAT(channels - offset) ? product : ZERO;
    }
    return sum;
}

// d^-beta. The usual exponent takes two square roots, which are much faster than a power.
FUNCTION realv damping(realv d, real beta) {
    if (beta != REAL(0.75)) return exp(-beta * log(d));
    const realv root = sqrt(d);
    return SPLAT(1) / (root * sqrt(root));
}

KERNEL void damp_responses(GLOBAL const real* input, GLOBAL real* output, GLOBAL real* ratios,
                           real k, real alpha, real beta, int rows, int channels, int reach) {
    FOR_MATRIX(row, rows, column, channels) {
        const int at = row * channels + column, count = channels - column;
        const realv d = k + alpha * window_sum(input, input, row, column, rows, channels, reach);
        const realv result = load(input + at, count) * damping(d, beta);
        store(result, output + at, count);
        store(result / d, ratios + at, count);
    }
}

KERNEL void pass_errors(GLOBAL const real* input, GLOBAL const real* ratios,
                        GLOBAL const real* err_output, GLOBAL real* err_input, real err_input_alpha,
                        real err_input_beta, real k, real alpha, real beta, int rows, int channels,
                        int reach) {
    FOR_MATRIX(row, rows, column, channels) {
        const int at = row * channels + column, count = channels - column;
        const realv d = k + alpha * window_sum(input, input, row, column, rows, channels, reach);
        const realv shared = window_sum(err_output, ratios, row, column, rows, channels, reach);
        const realv gradient = load(err_output + at, count) * damping(d, beta) -
                               2 * alpha * beta * load(input + at, count) * shared;
        store_error(gradient, err_input + at, count, err_input_alpha, err_input_beta);
    }
}
