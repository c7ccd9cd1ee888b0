// The uniform draws that round values, as in jarilo/compression/stage_parts/draws.py. It follows
// codec.inc and codes.inc.
//
// Layout: a tile is 32 x 32 values, and has DRAW_WORDS words of the sender's stream: one for each
// row, each column and each diagonal. A value's draw joins its three.
// Work: all lanes call `prepare_draws` together, with `SHARED int words[DRAW_WORDS]`.
//
// Defines: PURPOSE (of the random stream).
#include "philox.inc"

#define DRAW_WORDS 128

// Keeps the words' upper 24 bits. Where no draws are needed, it only waits for the other lanes.
FUNCTION void prepare_draws(SHARED_POINTER int* words, bool are_needed, GLOBAL const uint* message,
                            uint first_block, int segment, int tile) {
    u64 seed = own_seed_of(message);
    uint step = message[STEP_WORD], blocks = are_needed ? DRAW_WORDS / 4 : 0;
    first_block += tile * (DRAW_WORDS / 4);
#if VECTOR > 1
    for (uint block = 0; block < blocks; block += 8)
        draw_eight_blocks(seed, first_block + block, segment, step, PURPOSE, words + 4 * block);
#else
    BARRIER();
    FOR_LANES(block, 0, (int)blocks, 1) {
        uint own[4];
        philox(seed, first_block + block, segment, step, PURPOSE, own);
        for (int i = 0; i < 4; i++) words[4 * block + i] = own[i] >> 8;
    }
    BARRIER();
#endif
}

// For the tile's values from `index` on: multiples of 2^-24 in [0, 1).
FUNCTION realv uniforms_at(SHARED_POINTER const int* words, uint index) {
    uint row = index / 32, column = index % 32;
    intv bits = load_whole(words + 32 + column) ^ load_whole(words + 64 + row + column);
    return to_realv(bits ^ words[row]) * (REAL(1.0) / (1 << 24));
}
