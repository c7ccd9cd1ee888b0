// The one matrix product behind dense layers and all three convolution passes:
//
//     sum(row, column) = the sum over k < DEPTH of a[a_row(row) + a_depth(k)] * b[b_index(k, column)]
//
// finish.inc stores that at out_index(row, column).
//
// The file that includes this one defines those four index functions, so that no operand is ever
// unfolded in memory. An index of -1 stands for a zero in b, and for a value that is not stored.
//
// Work: the sums are made by the file that is built after this one: product_cpu, product_gpu, or
// one of Winograd's. With PARTIAL that leaves a sum for each of SLICES parts of the depth, as
// (SLICES, ROWS, PITCH), and `add_slices` adds them up in order.
//
// A convolution with groups is PARTS such products. Their operands lie A_PART, B_PART and OUT_PART
// apart, their biases like their outputs, and their slices one part after another.
//
// Defines:
//   ROWS, COLUMNS, DEPTH; PARTS, A_PART, B_PART, OUT_PART
//   ROW_RUN, ROW_STEP      a_row grows by ROW_STEP from row to row, within each run of ROW_RUN rows
//   DEPTH_RUN, DEPTH_STEP  the same for a_depth
//   B_RUN, OUT_RUN         each run of this many columns is contiguous in b, and in out
//   B_ALONG_DEPTH          b is contiguous along the depth instead
//   PARTIAL, SLICES, SLICE_DEPTH, PITCH, SHARERS
#include "finish.inc"

// These move a kernel's pointers to the part that a group works on.
#define SELECT_OPERANDS(part) a += (part) * A_PART, b += (part) * B_PART
#define SELECT_RESULTS(part)                                     \
    if (PARTIAL) partial += (i64)(part) * SLICES * ROWS * PITCH; \
    if (BIAS_SIZE) bias += (part) * OUT_PART;                    \
    if (USE_ADDEND) addend += (part) * OUT_PART;                 \
    if (GATED) gate += (part) * OUT_PART;                        \
    out += (part) * OUT_PART

// One vector of columns of b, at step k of the depth.
FUNCTION realv b_vector(GLOBAL const real* b, int k, int column) {
    if (column + VECTOR <= COLUMNS && (B_RUN % VECTOR == 0 || column % B_RUN + VECTOR <= B_RUN)) {
        const int at = b_index(k, column);
        return at < 0 ? ZERO : load_whole(b + at);
    }
    real each[VECTOR];
#pragma unroll
    for (int i = 0; i < VECTOR; i++) {
        const int at = column + i < COLUMNS ? b_index(k, column + i) : -1;
        each[i] = at < 0 ? 0 : b[at];
    }
    return load_whole(each);
}

// Finishes `count` sums that are neighbours in out.
FUNCTION void emit_run(realv sums, int row, int column, int count, OUTPUT_PARAMETERS) {
    const int at = out_index(row, column);
    if (at >= 0) finish(sums, at, column, count, OUTPUT);
}

// Finishes the vector of sums that starts at `column`.
FUNCTION void emit(realv sums, int row, int column, OUTPUT_PARAMETERS) {
    const int count = COLUMNS % VECTOR == 0 ? VECTOR : min(COLUMNS - column, VECTOR);
    if (OUT_RUN % VECTOR == 0 || OUT_RUN == COLUMNS || column % OUT_RUN + count <= OUT_RUN) {
        emit_run(sums, row, column, count, OUTPUT);
        return;
    }
    real each[VECTOR];
    store_whole(sums, each);
    for (int i = 0; i < count; i++) emit_run(SPLAT(each[i]), row, column + i, 1, OUTPUT);
}

#if PARTIAL
// A group finishes CELLS vectors of sums, and SHARERS lanes divide the slices of each.
#define CELLS (LANES / SHARERS)
KERNEL void add_slices(GLOBAL const real* partial, GLOBAL const real* bias, GLOBAL const int* hits,
                       GLOBAL const real* addend, GLOBAL const real* gate, GLOBAL real* out,
                       real alpha, real beta) {
    SELECT_RESULTS(GROUP % PARTS);
    const int at = (GROUP / PARTS * CELLS + LANE % CELLS) * VECTOR;
    realv sums = ZERO;
    if (at < ROWS * PITCH) {
#pragma unroll 4
        for (int slice = LANE / CELLS; slice < SLICES; slice += SHARERS)
            sums += load_whole(partial + (i64)slice * ROWS * PITCH + at);
    }
#if SHARERS > 1
    SHARED real shares[LANES];
    shares[LANE] = sums;
    BARRIER();
    for (int i = LANE + CELLS; LANE < CELLS && i < LANES; i += CELLS) sums += shares[i];
#endif
    if (LANE < CELLS && at < ROWS * PITCH) emit(sums, at / PITCH, at % PITCH, OUTPUT);
}
#endif
