// The draws of bernoulli, one for each segment, and of adaptive_random, one for each value.
//
// A kernel that takes `chunks` has a group for each.
//
// Defines: PURPOSE, of the random stream.
#include "dialect.cl"
#include "bits.cl"
#include "codes.cl"
#include "codec.inc"
#include "codes.inc"
#include "draws.inc"

FUNCTION uint draw_for(int segment, GLOBAL const uint* message, uint first_block) {
    uint words[4];
    philox(own_seed_of(message), first_block, segment, message[STEP_WORD], PURPOSE, words);
    return words[0];
}

// One group.
KERNEL void toss_coins(GLOBAL const uint* message, uint first_block, u64 threshold,
                       GLOBAL const Segment* segments, int segment_count, GLOBAL int* counts) {
    FOR_LANES(s, 0, segment_count, 1) {
        counts[s] = draw_for(s, message, first_block) < threshold ? segments[s].length : 0;
    }
}

KERNEL void copy_sent(GLOBAL const int* counts, GLOBAL const real* RESTRICT values,
                      GLOBAL const Chunk* chunks, real factor, GLOBAL real* RESTRICT sent) {
    Chunk chunk = chunks[GROUP];
    if (counts[chunk.segment] == 0) return;
    FOR_LANES(i, 0, chunk.length, VECTOR) {
        int count = chunk.length - i;
        realv product = factor * load(values + chunk.place + i, count);
        store(within_range(product), sent + chunk.position + i, count);
    }
}

KERNEL void add_sent(GLOBAL const uint* message, GLOBAL const int* counts,
                     GLOBAL const Segment* segments, GLOBAL const real* sent, real weight,
                     GLOBAL real* target, GLOBAL const Chunk* chunks) {
    Chunk chunk = chunks[GROUP];
    if (is_void(message) || counts[chunk.segment] < segments[chunk.segment].length) return;
    FOR_LANES(i, 0, chunk.length, VECTOR) {
        int count = chunk.length - i;
        realv term = weight * load(sent + chunk.position + i, count);
        store(load(target + chunk.place + i, count) + term, target + chunk.place + i, count);
    }
}

#define LEAST_WAIT (REAL(1.0) / (1 << 25))

// The root of each magnitude over an exponential wait, by position. Top-k then picks among these.
KERNEL void draw_keys(GLOBAL const uint* message, uint first_block, GLOBAL const Segment* segments,
                      GLOBAL const Chunk* chunks, GLOBAL const real* values, GLOBAL real* keys) {
    SHARED int draws[DRAW_WORDS];
    Chunk chunk = chunks[GROUP];
    int chunk_start = chunk.position - segments[chunk.segment].position;
    FOR_TILES(start, count, chunk.length) {
        prepare_draws(draws, true, message, first_block, chunk.segment,
                      (chunk_start + start) / TILE);
        FOR_LANES(i, 0, count, VECTOR) {
            realv size = fabs(load(values + chunk.place + start + i, count - i));
            realv wait = LEAST_WAIT - log(1 - uniforms_at(draws, i));
            store(sqrt(size) / sqrt(wait), keys + chunk.position + start + i, count - i);
        }
    }
}

// A group for each chunk of the picks.
KERNEL void gather_picks(GLOBAL const real* values, GLOBAL const Run* runs, int run_count,
                         GLOBAL const int* positions, GLOBAL const Chunk* pick_chunks,
                         GLOBAL real* picked) {
    Chunk chunk = pick_chunks[GROUP];
    FOR_LANES(pick, chunk.position, chunk.position + chunk.length, 1)
        picked[pick] = values[place_of(positions[pick], runs, run_count)];
}
