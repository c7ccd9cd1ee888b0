// The clipping stages. Each segment gets its Limits, and one pass applies them.
//
// A kernel that takes `chunks` has a group for each, and one that takes `segments` likewise.
//
// Defines: HALF (0, for lengths.inc).
#include "dialect.cl"
#include "bits.cl"
#include "stored.cl"
#include "codec.inc"
#include "lengths.inc"

// The scale has two factors, since their product may be too small for a real.
typedef struct { real first_scale, second_scale, lo, hi; } Limits;

KERNEL void measure(GLOBAL const real* values, GLOBAL const Chunk* chunks, GLOBAL real* measures) {
    SHARED real scratch[LANES];
    Chunk chunk = chunks[GROUP];
    measures += 2 * GROUP;
    measure_chunk(values + chunk.place, chunk.length, measures, measures + 1, scratch);
}

KERNEL void limit_norm(GLOBAL const Segment* segments, GLOBAL const real* measures, real most,
                       GLOBAL Limits* limits) {
    SHARED real scratch[LANES];
    Segment s = segments[GROUP];
    Length norm = length_of(measures, measures + 1, 2, s.first_chunk, s.end_chunk, scratch);
    Limits own = {1, 1, -(real)INFINITY, (real)INFINITY};
    if (norm.root / norm.scale > most) {
        own.first_scale = norm.scale;
        own.second_scale = most / norm.root;
    }
    if (LANE == 0) limits[GROUP] = own;
}

KERNEL void limit_by_rms(GLOBAL const Segment* segments, GLOBAL const real* measures, real sigmas,
                         GLOBAL const real* running, GLOBAL real* reports, GLOBAL Limits* limits) {
    SHARED real scratch[LANES];
    Segment s = segments[GROUP];
    Length norm = length_of(measures, measures + 1, 2, s.first_chunk, s.end_chunk, scratch);
    real rms = norm.root / sqrt((real)max(s.length, 1)) / norm.scale;
    real level = sigmas * (running[GROUP] > 0 ? running[GROUP] : rms);
    Limits own = {1, 1, -level, level};
    if (LANE == 0) reports[GROUP] = rms, limits[GROUP] = own;
}

// One group.
KERNEL void follow_rms(GLOBAL const uint* message, GLOBAL const real* reports, real decay,
                       GLOBAL real* running, int count) {
    if (is_void(message)) return;
    FOR_LANES(i, 0, count, 1) {
        real kept = running[i] > 0 ? decay : 0;
        running[i] = kept * running[i] + (1 - kept) * reports[i];
    }
}

KERNEL void clip_values(GLOBAL const real* RESTRICT values, GLOBAL const Chunk* chunks,
                        GLOBAL const Limits* limits, GLOBAL real* RESTRICT clipped) {
    Chunk chunk = chunks[GROUP];
    Limits own = limits[chunk.segment];
    realv lo = SPLAT(own.lo), hi = SPLAT(own.hi);
    FOR_LANES(i, 0, chunk.length, VECTOR) {
        int count = chunk.length - i;
        realv value = load(values + chunk.place + i, count) * own.first_scale * own.second_scale;
        value = value < lo ? lo : value;
        store(value > hi ? hi : value, clipped + chunk.position + i, count);
    }
}
