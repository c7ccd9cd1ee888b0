// Veles' update rule, with a group for each chunk. update.inc gives the layout and the defines.
//
// The orthogonality term sees a tensor as a matrix of `rows` neurons by `columns` inputs, which
// lies in memory as (columns, rows) if it is transposed. It needs the sum of each column, taken
// before any weight moves. `matrices` has a row for each tensor: the lengths of its first and last
// axes (1 and 1 for a vector), its size, and where its column sums start.
#include "affinity.cl"
#include "stored.cl"
#include "update.inc"

typedef struct {
    bool transposed;
    int rows, columns, sums;
    real ortho;  // factor_ortho / rows, or 0 for a single row, which has no others
} Matrix;

FUNCTION Matrix matrix_of(int tensor, GLOBAL const real* settings, GLOBAL const int* matrices) {
    GLOBAL const int* row = matrices + 4 * tensor;
    const bool transposed = SETTING(WEIGHTS_TRANSPOSED, tensor) != 0;
    const int rows = transposed ? row[1] : row[0];
    const real ortho = rows > 1 ? SETTING(FACTOR_ORTHO, tensor) / rows : 0;
    const Matrix matrix = {transposed, rows, row[2] / rows, row[3], ortho};
    return matrix;
}

// The groups of a tensor's chunks share out its columns.
KERNEL void sgd_column_sums(GLOBAL const int* chunks, GLOBAL const real* settings,
                            GLOBAL const int* status, GLOBAL const real* masters,
                            GLOBAL const stored* weights, GLOBAL const stored* gradients,
                            GLOBAL const int* first_chunks, GLOBAL const int* matrices,
                            GLOBAL real* sums) {
    const Chunk chunk = chunk_at(chunks, GROUP);
    const Matrix matrix = matrix_of(chunk.tensor, settings, matrices);
    if (matrix.ortho == 0) return;
    const int first = first_chunks[chunk.tensor], groups = first_chunks[chunk.tensor + 1] - first;
    const int share = CEIL_DIV(CEIL_DIV(matrix.columns, LANES * VECTOR), groups) * LANES * VECTOR;
    const int begin = (chunk.index - first) * share, end = min(begin + share, matrix.columns);
    masters += chunk.masters - chunk.start, weights += chunk.weights - chunk.start;
    sums += matrix.sums;
    if (matrix.transposed) {
        FOR_LANES(column, begin, end, 1) {
            const int last = (column + 1) * matrix.rows;
            realv sum = ZERO;
            for (int i = column * matrix.rows; i < last; i += VECTOR)
                sum += load_weights(masters + i, weights + i, last - i);
            sums[column] = vector_sum(sum);
        }
    } else {
        FOR_LANES(column, begin, end, VECTOR) {
            realv sum = ZERO;
            for (int row = 0, i = column; row < matrix.rows; row++, i += matrix.columns)
                sum += load_weights(masters + i, weights + i, end - column);
            store(sum, sums + column, end - column);
        }
    }
}

// The column sums that belong to `count` weights, from the flat index `place` on.
FUNCTION realv sums_for(GLOBAL const real* sums, Matrix matrix, int place, int count) {
    real part[VECTOR];
    for (int i = 0; i < VECTOR; i++) {
        const int at = place + i;
        const int column = matrix.transposed ? at / matrix.rows : at % matrix.columns;
        part[i] = i < count ? sums[matrix.sums + column] : 0;
    }
    return load_whole(part);
}

KERNEL void sgd_apply(GLOBAL const int* chunks, GLOBAL const real* settings,
                      GLOBAL const int* status, GLOBAL real* masters, GLOBAL stored* weights,
                      GLOBAL const stored* gradients, GLOBAL real* velocities,
                      GLOBAL real* accumulated, GLOBAL const real* rate_scale,
                      GLOBAL const int* matrices, GLOBAL const real* sums) {
    const Chunk chunk = chunk_to_update(chunks, GROUP, status);
    const int tensor = chunk.tensor;
    const Matrix matrix = matrix_of(tensor, settings, matrices);
    const real rate = SETTING(LEARNING_RATE, tensor) * *rate_scale;
    const real l1 = SETTING(WEIGHTS_DECAY, tensor) * SETTING(L1_VS_L2, tensor) / 2;
    const real l2 = SETTING(WEIGHTS_DECAY, tensor) * (1 - SETTING(L1_VS_L2, tensor));
    const real moment = SETTING(GRADIENT_MOMENT, tensor);
    const real acc_alpha = SETTING(ACC_ALPHA, tensor), acc_beta = SETTING(ACC_BETA, tensor);
    const real gd_alpha = SETTING(GD_ALPHA, tensor), gd_beta = SETTING(GD_BETA, tensor);
    const bool accumulates = SETTING(ACCUMULATE_GRADIENT, tensor) != 0;
    const bool applies = SETTING(APPLY_GRADIENT, tensor) != 0;
    masters += chunk.masters, weights += chunk.weights, gradients += chunk.gradients;
    velocities += SLOT(VELOCITIES, chunk), accumulated += SLOT(ACCUMULATED, chunk);
    FOR_CHUNK(i, count, chunk.length) {
        const realv w = load_weights(masters + i, weights + i, count);
        realv slope = load_stored(gradients + i, count) + l2 * w;
        slope += w > ZERO ? SPLAT(l1) : w < ZERO ? SPLAT(-l1) : ZERO;
        if (matrix.ortho != 0)
            slope += matrix.ortho * (sums_for(sums, matrix, chunk.start + i, count) - w);
        realv step = -rate * slope;
        if (accumulates) {
            realv total = acc_alpha * step;
            if (acc_beta != 0) total += acc_beta * load(accumulated + i, count);
            store(flushed(total, SMALLEST_NORMAL), accumulated + i, count);
            step = gd_alpha * total + gd_beta * step;
        }
        if (moment != 0) {
            step += moment * load(velocities + i, count);
            store(flushed(step, SMALLEST_NORMAL), velocities + i, count);
        }
        if (applies) store_weights(w + step, masters + i, weights + i, count);
    }
}
