// The kernels of all quantizers (jarilo/compression/stage_parts/quantizer.py): one rounds and
// packs, and one unpacks and adds to its targets. The scheme is an argument, so all share one
// program.
//
// Layout: a segment's codes begin at its word in `starts`. Its `sides` begin where its row of
// `channels` says: a scale, or the minima of its channels and then their maxima.
// Work: a group for each chunk, which it takes a tile at a time.
//
// Defines: PURPOSE (of the random stream).
#include "dialect.cl"
#include "bits.cl"
#include "codes.cl"
#include "codec.inc"
#include "codes.inc"
#include "draws.inc"
#include "grids.inc"
#include "measures.inc"

// As in quantizer.py. The first three have ranges, and the last two have no sides.
enum { NEAREST, UNIFORM, SUBTRACTIVE, DITHER, NATURAL_DITHER, SIGN, SHORT_FLOAT, NATURAL, WHOLE };

typedef struct { int first_side, count; } Channels;

// What a group needs to know of its segment. For SHORT_FLOAT, `levels` is the mantissa's bits.
typedef struct {
    int scheme, levels, channels, shift;
    real scale;
    Range range;  // of the first channel
} Grid;

FUNCTION Grid grid_of(int scheme, int levels, GLOBAL const real* sides, int channels) {
    Grid grid;
    grid.scheme = scheme, grid.levels = levels, grid.channels = channels;
    bool has_sides = scheme < NATURAL && channels > 0;
    grid.scale = has_sides ? sides[0] : 1;
    grid.shift = scheme == SHORT_FLOAT ? shift_for(grid.scale, levels) : 0;
    real high = has_sides && scheme <= SUBTRACTIVE ? sides[channels] : 1;
    grid.range = range_of(SPLAT(grid.scale), SPLAT(high));
    return grid;
}

FUNCTION bool rounds_at_random(int scheme) {
    return scheme != NEAREST && scheme != SIGN && scheme != SHORT_FLOAT && scheme != WHOLE;
}

// The ranges of a segment's values from `index` on.
FUNCTION Range range_at(int index, GLOBAL const real* lows, int channels) {
    GLOBAL const real* highs = lows + channels;
    int channel = (uint)index % (uint)channels;
    if (channel + VECTOR <= channels)
        return range_of(load_whole(lows + channel), load_whole(highs + channel));
    real low[VECTOR], high[VECTOR];
    for (int i = 0; i < VECTOR; i++) {
        low[i] = lows[channel], high[i] = highs[channel];
        channel = channel + 1 < channels ? channel + 1 : 0;
    }
    return range_of(load_whole(low), load_whole(high));
}

FUNCTION realv share_of(realv x, real whole) { return quotient(fabs(x), SPLAT(whole)); }

FUNCTION intv code_of(Grid grid, realv x, realv uniforms) {
    real levels = grid.levels, norm = grid.scale > 0 ? grid.scale : 1;
    switch (grid.scheme) {
    case NEAREST: return round_to_nearest(steps_into(grid.range, x, levels));
    case UNIFORM:
    case SUBTRACTIVE: return round_at_random(steps_into(grid.range, x, levels), uniforms);
    case DITHER:
        return signed_code(round_at_random(at_most(share_of(x, norm) * levels, levels), uniforms),
                           x);
    case NATURAL_DITHER:
        return signed_code(power_level(at_most(share_of(x, norm), 1), BIAS - grid.levels,
                                       uniforms), x);
    case SIGN: return one_if(x < 0);
    case SHORT_FLOAT: return float_code(shifted(x, grid.shift), grid.levels);
    case NATURAL:
        return signed_code(power_level(at_most(fabs(x), REAL_MAX), 0, uniforms), x);
    default: return to_intv(at_most(at_least(x, 0), levels));
    }
}

FUNCTION realv value_of(Grid grid, intv code, realv uniforms) {
    real levels = grid.levels;
    switch (grid.scheme) {
    case NEAREST:
    case UNIFORM: return value_in(grid.range, to_realv(code), levels);
    case SUBTRACTIVE: return value_in(grid.range, to_realv(code) + uniforms - REAL(0.5), levels);
    case DITHER:
        return with_sign(share_of(to_realv(int_at_most(code >> 1, grid.levels)), levels) *
                         grid.scale, code);
    case NATURAL_DITHER:
        return with_sign(power_of_level(code >> 1, BIAS - grid.levels, grid.levels) * grid.scale,
                         code);
    case SIGN: return with_sign(SPLAT(grid.scale), code);
    case SHORT_FLOAT: return float_value(code, grid.levels, grid.shift);
    case NATURAL:  // The largest float stands for the power just above it.
        return with_sign(at_most(power_of_level(code >> 1, 0, 2 * BIAS + 1), REAL_MAX), code);
    default: return to_realv(code);
    }
}

// On a CPU, each scheme has its own copy of `call` for a whole tile of one channel, in whose loop
// nothing has to be asked.
#if VECTOR == 1
#define SPECIALIZED(grid, count, call) call
#else
#define SPECIALIZED(grid, count, call)                                  \
    if (count < TILE || grid.channels > 1) {                            \
        call;                                                           \
    } else {                                                            \
        Grid given = grid;                                              \
        _Pragma("unroll") for (int known = 0; known <= WHOLE; known++) { \
            const int count = TILE;                                     \
            Grid grid = given;                                          \
            grid.scheme = known, grid.channels = 1;                     \
            if (known == given.scheme) call;                            \
        }                                                               \
    }
#endif

FUNCTION void round_tile(Grid grid, GLOBAL const real* sides, int first, int count,
                         SHARED_POINTER int* tile, SHARED_POINTER const int* draws,
                         GLOBAL const real* values) {
    FOR_LANES(i, 0, count, VECTOR) {
        if (grid.channels > 1) grid.range = range_at(first + i, sides, grid.channels);
        realv uniforms = rounds_at_random(grid.scheme) ? uniforms_at(draws, i) : ZERO;
        store_whole(code_of(grid, load(values + i, count - i), uniforms), tile + i);
    }
}

KERNEL void quantize(GLOBAL const uint* message, uint first_block, int scheme, int levels, int bits,
                     GLOBAL const real* sides, GLOBAL const Channels* channels, GLOBAL uint* words,
                     GLOBAL const int* starts, GLOBAL const Segment* segments,
                     GLOBAL const Chunk* chunks, GLOBAL const real* values) {
    SHARED int tile[TILE], draws[DRAW_WORDS];
    Chunk chunk = chunks[GROUP];
    sides += channels[chunk.segment].first_side;
    words += starts[chunk.segment];
    values += chunk.place;
    Grid grid = grid_of(scheme, levels, sides, channels[chunk.segment].count);
    int chunk_start = chunk.position - segments[chunk.segment].position;
    FOR_TILES(start, count, chunk.length) {
        int first = chunk_start + start;
        prepare_draws(draws, rounds_at_random(scheme), message, first_block, chunk.segment,
                      first / TILE);
        SPECIALIZED(grid, count,
                    round_tile(grid, sides, first, count, tile, draws, values + start));
        write_codes(tile, count, bits, words, first);
    }
}

FUNCTION void add_tile(Grid grid, GLOBAL const real* sides, int first, int count,
                       SHARED_POINTER const int* tile, SHARED_POINTER const int* draws,
                       int replaces, GLOBAL real* target, real weight, GLOBAL real* other,
                       real other_weight) {
    FOR_LANES(i, 0, count, VECTOR) {
        if (grid.channels > 1) grid.range = range_at(first + i, sides, grid.channels);
        realv uniforms = grid.scheme == SUBTRACTIVE ? uniforms_at(draws, i) : ZERO;
        realv value = value_of(grid, load_whole(tile + i), uniforms);
        realv former = replaces ? ZERO : load(target + i, count - i);
        store(former + weight * value, target + i, count - i);
        if (other_weight != 0)
            store(load(other + i, count - i) + other_weight * value, other + i, count - i);
    }
}

// Two targets, since error feedback has two. The other's weight is 0 if there is none.
// If it `replaces`, the first counts as zero, and a void message fills it with NaN.
KERNEL void dequantize(GLOBAL const uint* message, uint first_block, int scheme, int levels,
                       int bits, GLOBAL const real* sides, GLOBAL const Channels* channels,
                       GLOBAL const uint* words, GLOBAL const int* starts,
                       GLOBAL const Segment* segments, int replaces, GLOBAL const Chunk* chunks,
                       GLOBAL real* target, real weight, GLOBAL const Chunk* other_chunks,
                       GLOBAL real* other, real other_weight) {
    SHARED int tile[TILE], draws[DRAW_WORDS];
    Chunk chunk = chunks[GROUP];
    sides += channels[chunk.segment].first_side;
    words += starts[chunk.segment];
    target += chunk.place;
    other += other_chunks[GROUP].place;
    Grid grid = grid_of(scheme, levels, sides, channels[chunk.segment].count);
    int chunk_start = chunk.position - segments[chunk.segment].position;
    int length = is_void(message) ? 0 : chunk.length;
    FOR_LANES(i, length, replaces ? chunk.length : 0, 1) target[i] = NAN;
    FOR_TILES(start, count, length) {
        int first = chunk_start + start;
        prepare_draws(draws, scheme == SUBTRACTIVE, message, first_block, chunk.segment,
                      first / TILE);
        read_codes(tile, count, bits, words, first);
        SPECIALIZED(grid, count, add_tile(grid, sides, first, count, tile, draws, replaces,
                                          target + start, weight, other + start, other_weight));
    }
}

// For each chunk, whether it has a value that is no whole number from 0 to `levels`.
KERNEL void find_misfits(GLOBAL const uint* message, int levels, GLOBAL const Chunk* chunks,
                         GLOBAL const real* values, GLOBAL uint* misfits) {
    SHARED uint scratch[LANES];
    Chunk chunk = chunks[GROUP];
    realv found = ZERO;
    FOR_LANES(i, 0, chunk.length, VECTOR) {
        realv x = load(values + chunk.place + i, chunk.length - i);
        found = to_realv(to_intv(at_most(at_least(x, 0), levels))) != x ? SPLAT(1) : found;
    }
    uint lanes_with_one = group_total(vector_max(found) > 0, scratch);
    if (LANE == 0) misfits[GROUP] = lanes_with_one && !is_void(message);
}
