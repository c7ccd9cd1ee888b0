// The stages that make one draw for each segment: bernoulli, and adaptive_random.
//
// A kernel that takes `chunks` has a group for each, but `draw_by_weight` has one for each segment.
//
// Defines: PURPOSE, of the random stream.
#include "codec.inc"
#include "elias_fano.inc"
#include "philox.inc"
#include "sparse.inc"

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

// A value's weight is its magnitude as a whole number, of 31 bits at the segment's top exponent.
#define FRACTION_BITS (sizeof_dtype == 8 ? 52 : 23)

FUNCTION int exponent_of(real value) {
    return max((int)(bits_of(value) << 1 >> (FRACTION_BITS + 1)), 1);
}

FUNCTION uint weight_of(real value, int top_exponent) {
    real_bits magnitude = bits_of(value) << 1 >> 1;
    real_bits significand = magnitude - ((real_bits)(exponent_of(value) - 1) << FRACTION_BITS);
    uint leading = significand << (8 * sizeof_dtype - 2 - FRACTION_BITS) >> (8 * sizeof_dtype - 32);
    return leading >> min(top_exponent - exponent_of(value), 31);
}

KERNEL void find_exponents(GLOBAL const real* values, GLOBAL const Chunk* chunks,
                           GLOBAL int* exponents) {
    SHARED real scratch[LANES];
    Chunk chunk = chunks[GROUP];
    int top = 1;
    FOR_LANES(i, 0, chunk.length, 1) top = max(top, exponent_of(values[chunk.place + i]));
    top = (int)group_max((real)top, scratch);
    if (LANE == 0) exponents[GROUP] = top;
}

FUNCTION int top_exponent_of(Segment segment, GLOBAL const int* exponents,
                             SHARED_POINTER real* scratch) {
    int top = 1;
    FOR_LANES(c, segment.first_chunk, segment.end_chunk, 1) top = max(top, exponents[c]);
    return (int)group_max((real)top, scratch);
}

KERNEL void weigh_chunks(GLOBAL const real* values, GLOBAL const Chunk* chunks,
                         GLOBAL const Segment* segments, GLOBAL const int* exponents,
                         GLOBAL u64* weights) {
    SHARED real scratch[LANES];
    SHARED u64 shares[LANES];
    Chunk chunk = chunks[GROUP];
    int top = top_exponent_of(segments[chunk.segment], exponents, scratch);
    u64 sum = 0;
    FOR_LANES(i, 0, chunk.length, 1) sum += weight_of(values[chunk.place + i], top);
    shares[LANE] = sum;
    BARRIER();
    if (LANE == 0) {
        for (int lane = 1; lane < LANES; lane++) sum += shares[lane];
        weights[GROUP] = sum;
    }
}

// The draw is narrowed to a chunk, then to one lane's slice of that, then to a value.
KERNEL void draw_by_weight(GLOBAL const real* values, GLOBAL const Chunk* chunks,
                           GLOBAL const Segment* segments, GLOBAL const int* exponents,
                           GLOBAL const u64* weights, GLOBAL const uint* message, uint first_block,
                           GLOBAL const Segment* picks, GLOBAL int* positions,
                           GLOBAL real* picked) {
    SHARED real scratch[LANES];
    SHARED u64 shares[LANES];
    Segment segment = segments[GROUP];
    int top = top_exponent_of(segment, exponents, scratch), c = segment.first_chunk;
    u64 total = 0, word = draw_for(GROUP, message, first_block);
    for (int i = c; i < segment.end_chunk; i++) total += weights[i];
    u64 draw = (total >> 32) * word + ((total & 0xFFFFFFFFu) * word >> 32);
    while (total > 0 && draw >= weights[c]) draw -= weights[c++];

    Chunk chunk = {0, 0, 0, 0};
    if (segment.length > 0) chunk = chunks[c];
    int slice = CEIL_DIV(chunk.length, LANES);
    u64 sum = 0;
    for (int i = LANE * slice; i < min((LANE + 1) * slice, chunk.length); i++) {
        sum += weight_of(values[chunk.place + i], top);
    }
    shares[LANE] = sum;
    BARRIER();
    if (LANE == 0 && segment.length > 0) {
        int i = 0;
        if (total > 0) {
            for (int lane = 0; draw >= shares[lane]; lane++) draw -= shares[lane], i += slice;
            for (uint weight; draw >= (weight = weight_of(values[chunk.place + i], top)); i++) {
                draw -= weight;
            }
        }
        positions[picks[GROUP].position] = chunk.position + i;
        picked[picks[GROUP].position] = values[chunk.place + i];
    }
}
