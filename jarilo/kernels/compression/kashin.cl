// What Kashin's iteration does between the rotations of hadamard.cl.
//
// Layout: the residual, each turn's `part` and their sum y have no gaps. Until `finish`, they hold
// their values times the scale of x's Length, so that nothing overflows or underflows.
// Work: a group takes a chunk, or in `join` a segment.
//
// Defines: HALF (0, for lengths.inc).
#include "dialect.cl"
#include "bits.cl"
#include "stored.cl"
#include "codec.inc"
#include "lengths.inc"
#include "targets.inc"

KERNEL void measure(GLOBAL const real* values, GLOBAL const Chunk* chunks, GLOBAL real* measures,
                    GLOBAL uint* message, int shrinks) {
    SHARED real scratch[LANES];
    Chunk chunk = chunks[GROUP];
    measures += 2 * GROUP;
    measure_chunk(values + chunk.place, chunk.length, measures, measures + 1, scratch);
    if (shrinks && LANE == 0) watch_peak(message, measures[0]);
}

KERNEL void join(GLOBAL const Segment* segments, GLOBAL const real* measures,
                 GLOBAL Length* lengths) {
    SHARED real scratch[LANES];
    Segment own = segments[GROUP];
    Length whole = length_of(measures, measures + 1, 2, own.first_chunk, own.end_chunk, scratch);
    if (LANE == 0) lengths[GROUP] = whole;
}

KERNEL void begin(GLOBAL const real* x, GLOBAL const Chunk* chunks, GLOBAL const Length* lengths,
                  GLOBAL real* residual) {
    Chunk chunk = chunks[GROUP];
    real scale = lengths[chunk.segment].scale;
    FOR_CHUNK(i, count, chunk.length)
        store(load(x + chunk.place + i, count) * scale, residual + chunk.position + i, count);
}

// Clips `part` at `level` times the root mean square of x, and adds it to y.
KERNEL void gather(GLOBAL real* RESTRICT part, GLOBAL const Chunk* chunks,
                   GLOBAL const Segment* x_segments, GLOBAL const Length* x_lengths, int clips,
                   real level, int is_first, GLOBAL real* RESTRICT y) {
    Chunk chunk = chunks[GROUP];
    real spread = x_lengths[chunk.segment].root / sqrt((real)x_segments[chunk.segment].length);
    realv limit = SPLAT(spread * level);
    part += chunk.position;
    y += chunk.position;
    FOR_CHUNK(i, count, chunk.length) {
        realv values = load(part + i, count);
        if (clips) {
            values = values > limit ? limit : values < -limit ? -limit : values;
            store(values, part + i, count);
        }
        store(is_first ? values : load(y + i, count) + values, y + i, count);
    }
}

// Gives y the units of x again, or shrunk ones, and if it `stretches`, the length of x too.
KERNEL void finish(GLOBAL real* y, GLOBAL const Chunk* chunks, GLOBAL const Length* x_lengths,
                   GLOBAL const Length* y_lengths, int stretches, GLOBAL const uint* message,
                   int shrinks) {
    Chunk chunk = chunks[GROUP];
    Length wanted = x_lengths[chunk.segment], found = y_lengths[chunk.segment];
    real unit = stretches ? found.scale : 1;
    real gain = !stretches ? 1 : found.root != 0 ? wanted.root / found.root : 0;
    real factor = 1 / wanted.scale / shrunk_by(message, shrinks);
    y += chunk.position;
    FOR_CHUNK(i, count, chunk.length)
        store(saturated(load(y + i, count) * unit * gain, factor), y + i, count);
}
