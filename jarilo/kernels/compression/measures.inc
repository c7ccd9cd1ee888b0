// What quantizers measure before they round: each segment's range, norm or mean magnitude, or the
// range of each of its channels (jarilo/compression/stage_parts/measures.py).
//
// Work: a group measures a chunk, and then a group joins the chunks of a segment.

enum { RANGE, NORM, MEAN };

// `sum` is that of (|x| / peak)^power, so it neither overflows nor vanishes. If a value is not
// finite it is NaN, and so is the segment's result, which is thus a stage's `inspected_output`.
typedef struct { real low, high, sum; } Measures;

FUNCTION realv raised(realv share, real power) {
    if (power == 1) return share;
    if (power == 2) return share * share;
    // On AVX-512, PoCL 3.1's pow of eight doubles is wrong beside a lane that is zero.
    return exp2(power * log2(share));
}

// A `power` of 0 asks for no sum.
KERNEL void measure_chunks(GLOBAL const real* values, GLOBAL const Chunk* chunks, real power,
                           GLOBAL Measures* measures) {
    SHARED real scratch[LANES];
    Chunk chunk = chunks[GROUP];
    values += chunk.place;
    realv low = SPLAT(INFINITY), high = SPLAT(-INFINITY), sum = ZERO;
    FOR_LANES(i, 0, chunk.length, VECTOR) {
        int count = chunk.length - i;
        realv x = load(values + i, count);
        if (count < VECTOR) x = to_realv(vector_indices()) < (real)count ? x : SPLAT(values[i]);
        low = x < low ? x : low;
        high = x > high ? x : high;
        sum += ZERO_OR_NAN(x);
    }
    Measures own;
    own.low = -group_max(vector_max(-low), scratch);
    own.high = group_max(vector_max(high), scratch);
    real peak = fmax(-own.low, own.high);
    // Sums of tiles keep the rounding error of a long chunk small.
    FOR_TILES(start, count, power > 0 && peak > 0 ? chunk.length : 0) {
        realv part = ZERO;
        FOR_LANES(i, 0, count, VECTOR)
            part += raised(fabs(load(values + start + i, count - i)) / peak, power);
        sum += part;
    }
    own.sum = group_sum(vector_sum(sum), scratch);
    if (LANE == 0) measures[GROUP] = own;
}

KERNEL void join_measures(GLOBAL const Segment* segments, GLOBAL const Measures* measures,
                          int wanted, real power, GLOBAL real* results) {
    SHARED real scratch[LANES];
    Segment segment = segments[GROUP];
    real low = INFINITY, high = -INFINITY, sum = 0;
    FOR_LANES(c, segment.first_chunk, segment.end_chunk, 1) {
        low = fmin(low, measures[c].low);
        high = fmax(high, measures[c].high);
    }
    low = -group_max(-low, scratch);
    high = group_max(high, scratch);
    if (low > high) low = high = 0;  // of no values
    real peak = fmax(fabs(low), fabs(high));
    FOR_LANES(c, segment.first_chunk, segment.end_chunk, 1) {
        real share = fmax(-measures[c].low, measures[c].high) / peak;
        if (measures[c].sum != 0) sum += measures[c].sum * pow(share, power);
    }
    sum = group_sum(sum, scratch);
    real zero_or_nan = sum < INFINITY ? 0 : NAN;
    if (LANE == 0) {
        if (wanted == RANGE) {
            // Adding 0 turns -0 into 0: which of the two is the extreme depends on the order.
            results[2 * GROUP] = low + zero_or_nan;
            results[2 * GROUP + 1] = high + zero_or_nan;
        } else if (wanted == MEAN) {
            results[GROUP] = sum / max(segment.length, 1) * peak;
        } else {
            results[GROUP] = sum > 1 ? fmin(pow(sum, 1 / power) * peak, REAL_MAX) : peak;
            results[GROUP] += zero_or_nan;
        }
    }
}

// `columns` columns of `rows` rows that lie `pitch` apart. Their minima and maxima go to two rows
// of that pitch: among the `ranges` if they are final, or else among the `folded` for a next pass.
typedef struct { int place, rows, columns, pitch, to, is_final; } Band;

KERNEL void fold_bands(GLOBAL const real* values, GLOBAL const Band* bands, GLOBAL real* folded,
                       GLOBAL real* ranges) {
    Band band = bands[GROUP];
    GLOBAL real* to = (band.is_final ? ranges : folded) + band.to;
    FOR_LANES(column, 0, band.columns, VECTOR) {
        int count = band.columns - column;
        realv low = SPLAT(INFINITY), high = SPLAT(-INFINITY);
        for (int row = 0; row < band.rows; row++) {
            realv x = load(values + band.place + row * band.pitch + column, count);
            low = x < low ? x : low;
            high = x > high ? x : high;
        }
        store(low == ZERO ? ZERO : low, to + column, count);
        store(high == ZERO ? ZERO : high, to + band.pitch + column, count);
    }
}
