// The kernels around a codec's stages: the dense passes before and after them, and the header.
//
// A kernel that takes `chunks` has a group for each, and `open_message` and `seal_message` have
// one group. Arrays that are indexed by position, such as a residual, have no gaps.
//
// Defines: none of its own.
#include "dialect.cl"
#include "bits.cl"
#include "codec.inc"

// Fills the header's changing words, and counts the message. `sent` is (messages, bytes, bits).
KERNEL void open_message(GLOBAL uint* message, int words, i64 payload_bits, GLOBAL i64* sent) {
    if (LANE == 0) {
        message[FORMAT_WORD] &= ~(VOID_FLAG | SHRUNK_FLAG);
        message[CHECKSUM_WORD] = 0;
        message[LENGTH_WORD] = words;
        message[STEP_WORD] = (uint)sent[0];
        sent[0] += 1;
        sent[1] += (i64)words * 4;
        sent[2] += payload_bits;
    }
}

// Voids the message if the chunk, plus `correction` if there is one, holds a NaN or an infinity.
KERNEL void inspect(GLOBAL uint* message, GLOBAL const real* values, GLOBAL const Chunk* chunks,
                    GLOBAL const real* correction, int is_corrected) {
    Chunk chunk = chunks[GROUP];
    realv zero_or_nan = ZERO;
    FOR_LANES(i, 0, chunk.length, VECTOR) {
        int count = chunk.length - i;
        realv value = load(values + chunk.place + i, count);
        if (is_corrected) value += load(correction + chunk.position + i, count);
        zero_or_nan += ZERO_OR_NAN(value);
    }
    if (vector_sum(zero_or_nan) != 0) global_or(&message[FORMAT_WORD], VOID_FLAG);
}

// Each group's share of the checksum. A void message loses its payload here.
KERNEL void hash_message(GLOBAL uint* message, int header_words, int words, GLOBAL uint* shares) {
    SHARED uint scratch[LANES];
    if (is_void(message)) {
        FOR_SHARE(i, words, 1) {
            if (i >= header_words) message[i] = 0;
        }
    }
    uint sum = 0;
    FOR_SHARE(i, words, 1) sum += scramble(message[i] + (uint)(i + 1) * 0x9E3779B9u);
    sum = group_total(sum, scratch);
    if (LANE == 0) shares[GROUP] = sum;
}

KERNEL void seal_message(GLOBAL uint* message, GLOBAL const uint* shares, int share_count) {
    SHARED uint scratch[LANES];
    uint sum = 0;
    FOR_LANES(i, 0, share_count, 1) sum += shares[i];
    sum = group_total(sum, scratch);
    if (LANE == 0) message[CHECKSUM_WORD] = sum;
}

// Readies `values` for a decoder to add to: zeros, once added to `saved` if there is one.
// A void message saves nothing, and leaves NaN.
KERNEL void clear_values(GLOBAL const uint* message, GLOBAL real* RESTRICT values,
                         GLOBAL const Chunk* chunks, GLOBAL real* RESTRICT saved, int is_saved) {
    Chunk chunk = chunks[GROUP];
    bool saves = is_saved && !is_void(message);
    real blank = is_void(message) ? (real)NAN : 0;
    FOR_LANES(i, 0, chunk.length, VECTOR) {
        int count = chunk.length - i;
        if (saves) {
            GLOBAL real* sum = saved + chunk.position + i;
            store(load(values + chunk.place + i, count) + load(sum, count), sum, count);
        }
        store(SPLAT(blank), values + chunk.place + i, count);
    }
}

// These two are the identity stage, and bring tensors together for other stages and back.
KERNEL void join_values(GLOBAL const real* values, GLOBAL const Chunk* chunks, GLOBAL real* left) {
    Chunk chunk = chunks[GROUP];
    FOR_LANES(i, 0, chunk.length, VECTOR) {
        int count = chunk.length - i;
        store(load(values + chunk.place + i, count), left + chunk.position + i, count);
    }
}

// If it `replaces`, the target counts as zero, and a void message fills it with NaN.
KERNEL void add_values(GLOBAL const uint* message, GLOBAL const real* left,
                       GLOBAL const real* gains, int has_gains, int replaces, real weight,
                       GLOBAL real* target, GLOBAL const Chunk* chunks) {
    if (is_void(message) && !replaces) return;
    Chunk chunk = chunks[GROUP];
    real gain = has_gains ? gains[chunk.segment] : 1, blank = is_void(message) ? (real)NAN : 0;
    FOR_LANES(i, 0, chunk.length, VECTOR) {
        int count = chunk.length - i;
        realv term = load(left + chunk.position + i, count);
        if (has_gains) term = within_range(gain * term);
        realv former = replaces ? SPLAT(blank) : load(target + chunk.place + i, count);
        store(former + weight * term, target + chunk.place + i, count);
    }
}

// <x, y> and |y|^2 of a chunk, in the `unit_of` its y.
typedef struct { real unit, cross, square; } Products;

KERNEL void multiply_chunks(GLOBAL const real* xs, GLOBAL const Chunk* chunks,
                            GLOBAL const real* ys, GLOBAL Products* products) {
    SHARED real scratch[LANES];
    Chunk chunk = chunks[GROUP];
    real unit = unit_of(ys + chunk.position, chunk.length, scratch), inverse = 1 / unit;
    realv cross = ZERO, square = ZERO;
    FOR_LANES(i, 0, chunk.length, VECTOR) {
        realv y = inverse * load(ys + chunk.position + i, chunk.length - i);
        realv x = load(xs + chunk.place + i, chunk.length - i);
        cross += y != ZERO ? y * (inverse * x) : ZERO;
        square += y * y;
    }
    Products sums = {unit, 0, 0};
    sums.cross = group_sum(vector_sum(cross), scratch);
    sums.square = group_sum(vector_sum(square), scratch);
    if (LANE == 0) products[GROUP] = sums;
}

// A group for each segment: the gain <x, y> / |y|^2, which brings y nearest to x.
KERNEL void fit_gains(GLOBAL const Segment* segments, GLOBAL const Products* products,
                      GLOBAL real* gains) {
    SHARED real scratch[LANES];
    Segment segment = segments[GROUP];
    real unit = 0, cross = 0, square = 0;
    FOR_LANES(c, segment.first_chunk, segment.end_chunk, 1) unit = fmax(unit, products[c].unit);
    unit = group_max(unit, scratch);
    FOR_LANES(c, segment.first_chunk, segment.end_chunk, 1) {
        real ratio = products[c].unit / unit;
        cross += ratio * ratio * products[c].cross;
        square += ratio * ratio * products[c].square;
    }
    cross = group_sum(cross, scratch);
    square = group_sum(square, scratch);
    real gain = cross / square;  // NaN if y is zero, or too small beside x
    if (LANE == 0) gains[GROUP] = gain == gain ? fmin(fmax(gain, -REAL_MAX), REAL_MAX) : 0;
}

// A group for each segment: the tables of its first `counts` values, from those of them all.
KERNEL void shorten_tables(GLOBAL const int* counts, GLOBAL const Segment* segments,
                           GLOBAL const Chunk* chunks, GLOBAL Segment* short_segments,
                           GLOBAL Chunk* short_chunks) {
    Segment segment = segments[GROUP];
    int count = min(max(counts[GROUP], 0), segment.length);
    if (LANE == 0) short_segments[GROUP].length = count;
    FOR_LANES(c, segment.first_chunk, segment.end_chunk, 1) {
        int left = segment.position + count - chunks[c].position;
        short_chunks[c].length = min(max(left, 0), chunks[c].length);
    }
}

// One group: how far values that fill `counts` reach once they are mixed in blocks, of which a
// segment's last may overlap the one before.
KERNEL void widen_counts(GLOBAL const int* counts, GLOBAL const Segment* segments,
                         int segment_count, int block, GLOBAL int* widened) {
    FOR_LANES(s, 0, segment_count, 1) {
        int length = segments[s].length, end = CEIL_DIV(counts[s], block) * block;
        widened[s] = end > max(length - block, 0) ? length : end;
    }
}
