// The clipping stages. Each segment gets its Limits, and one pass applies them.
//
// A kernel that takes `chunks` has a group for each, and one that takes `segments` likewise.
//
// Defines: none of its own.
#include "dialect.cl"
#include "bits.cl"
#include "codec.inc"

// The scale has two factors, since their product may be too small for a real.
typedef struct { real first_scale, second_scale, lo, hi; } Limits;
// A sum of squares, in the `unit_of` its values.
typedef struct { real unit, sum; } Squares;

KERNEL void square_chunks(GLOBAL const real* values, GLOBAL const Chunk* chunks,
                          GLOBAL Squares* squares) {
    SHARED real scratch[LANES];
    Chunk chunk = chunks[GROUP];
    Squares own = {unit_of(values + chunk.place, chunk.length, scratch), 0};
    realv sum = ZERO;
    real inverse = 1 / own.unit;
    FOR_LANES(i, 0, chunk.length, VECTOR) {
        realv value = inverse * load(values + chunk.place + i, chunk.length - i);
        sum += value * value;
    }
    own.sum = group_sum(vector_sum(sum), scratch);
    if (LANE == 0) squares[GROUP] = own;
}

FUNCTION Squares squares_of(Segment segment, GLOBAL const Squares* squares,
                            SHARED_POINTER real* scratch) {
    real unit = 0, sum = 0;
    FOR_LANES(c, segment.first_chunk, segment.end_chunk, 1) unit = fmax(unit, squares[c].unit);
    unit = group_max(unit, scratch);
    FOR_LANES(c, segment.first_chunk, segment.end_chunk, 1) {
        real ratio = squares[c].unit / unit;
        sum += ratio * ratio * squares[c].sum;
    }
    Squares total = {unit, group_sum(sum, scratch)};
    return total;
}

KERNEL void limit_norm(GLOBAL const Segment* segments, GLOBAL const Squares* squares, real most,
                       GLOBAL Limits* limits) {
    SHARED real scratch[LANES];
    Squares total = squares_of(segments[GROUP], squares, scratch);
    Limits own = {1, 1, -(real)INFINITY, (real)INFINITY};
    if (total.unit * sqrt(total.sum) > most) {
        own.first_scale = 1 / total.unit;
        own.second_scale = most / sqrt(total.sum);
    }
    if (LANE == 0) limits[GROUP] = own;
}

KERNEL void limit_by_rms(GLOBAL const Segment* segments, GLOBAL const Squares* squares,
                         real sigmas, GLOBAL const real* running, GLOBAL real* reports,
                         GLOBAL Limits* limits) {
    SHARED real scratch[LANES];
    Squares total = squares_of(segments[GROUP], squares, scratch);
    real rms = total.unit * sqrt(total.sum / max(segments[GROUP].length, 1));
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
