// Dropout. A value is kept, times `gain`, if its random word is at least `threshold`.
//
// Layout: (rows, width) matrices. `mask` gets each value's factor: 0 or `gain`. Packed tokens draw by
// their `places` in the padded input, where a sample has `each`.
// Work: the groups share the pieces of all rows. A piece is VECTOR blocks of four words.
// Defines: none.
#include "dialect.cl"
#include "err_input.inc"
#include "minibatch.inc"

#define PIECE (4 * VECTOR)

KERNEL void drop(GLOBAL const real* input, GLOBAL real* mask, GLOBAL real* output, uint threshold,
                 real gain, u64 seed, uint purpose, uint place, GLOBAL const int* position,
                 GLOBAL const int* places, int each, GLOBAL const int* used, int rows, int width) {
    const int pieces = CEIL_DIV(width, PIECE);
    FOR_SHARE(piece, IN_USE(used, rows) * pieces, 1) {
        const int row = piece / pieces, start = piece % pieces * PIECE;
        const int drawn = places ? places[row] : row;
        real factors[PIECE];
        for (int block = 0; block < VECTOR; block++) {
            uint words[4];
            const int number = start / 4 + block;
            sample_words(seed, purpose, place, position, drawn, each, width, number, words);
            for (int i = 0; i < 4; i++) factors[4 * block + i] = words[i] >= threshold ? gain : 0;
        }
#pragma unroll
        for (int i = 0; i < PIECE; i += VECTOR) {
            const int at = row * width + start + i, count = width - start - i;
            if (count <= 0) continue;
            store(load_whole(factors + i), mask + at, count);
            store(load_whole(factors + i) * load(input + at, count), output + at, count);
        }
    }
}

// to = alpha * from * mask + beta * to. A null mask keeps everything.
KERNEL void apply_mask(GLOBAL const real* from, GLOBAL const real* mask, GLOBAL real* to,
                       real alpha, real beta, GLOBAL const int* used, int rows, int width) {
    const int size = IN_USE(used, rows) * width;
    FOR_SHARE(i, size, VECTOR) {
        const realv factors = mask ? load(mask + i, size - i) : SPLAT(1);
        store_error(load(from + i, size - i) * factors, to + i, size - i, alpha, beta);
    }
}
