// Rand-k: pick i of a segment is where a keyed permutation of its positions takes i.
//
// The permutation is a Feistel network on a power of two, repeated until it lands within the
// segment, and then a rotation. docs/formats.md defines it. There is a group for each chunk
// of the picks, and no pass over the dense values.
//
// Defines: PURPOSE, of the random stream.
#include "dialect.cl"
#include "bits.cl"
#include "codec.inc"
#include "philox.inc"
#include "sparse.inc"

#define ROUNDS 8
#define LEAST_BITS 8

FUNCTION uint feistel(uint index, int bits, const uint* keys) {
    int low_bits = bits / 2;
    uint low_mask = (1u << low_bits) - 1, high_mask = (1u << (bits - low_bits)) - 1;
    uint low = index & low_mask, high = index >> low_bits;
#pragma unroll
    for (int turn = 0; turn < ROUNDS; turn += 2) {
        low ^= scramble(high + keys[turn]) & low_mask;
        high ^= scramble(low + keys[turn + 1]) & high_mask;
    }
    return high << low_bits | low;
}

KERNEL void draw_positions(GLOBAL const uint* message, uint first_block,
                           GLOBAL const Segment* segments, GLOBAL const Segment* pick_segments,
                           GLOBAL const Chunk* pick_chunks, GLOBAL int* positions) {
    Chunk chunk = pick_chunks[GROUP];
    Segment segment = segments[chunk.segment];
    int first_pick = pick_segments[chunk.segment].position, bits = LEAST_BITS;
    while (1 << bits < segment.length) bits++;

    uint keys[ROUNDS + 4], size = segment.length;
    for (int block = 0; block <= ROUNDS / 4; block++) {
        philox(seed_of(message), first_block + block, chunk.segment, message[STEP_WORD], PURPOSE,
               keys + 4 * block);
    }
    uint rotation = ((u64)keys[ROUNDS + 1] << 32 | keys[ROUNDS]) % size;

    // The first turn has a loop of its own, which a CPU does a vector at a time.
    FOR_LANES(pick, chunk.position, chunk.position + chunk.length, 1) {
        positions[pick] = feistel(pick - first_pick, bits, keys);
    }
    FOR_LANES(pick, chunk.position, chunk.position + chunk.length, 1) {
        uint index = positions[pick];
        while (index >= size) index = feistel(index, bits, keys);
        positions[pick] = segment.position + (index + rotation) % size;
    }
}

KERNEL void gather_scaled(GLOBAL const real* values, GLOBAL const Run* runs, int run_count,
                          GLOBAL const int* positions, GLOBAL const real* factors,
                          GLOBAL const Chunk* pick_chunks, GLOBAL real* picked) {
    Chunk chunk = pick_chunks[GROUP];
    real factor = factors[chunk.segment];
    FOR_LANES(pick, chunk.position, chunk.position + chunk.length, 1) {
        real product = factor * values[place_of(positions[pick], runs, run_count)];
        picked[pick] = fmin(fmax(product, -REAL_MAX), REAL_MAX);
    }
}
