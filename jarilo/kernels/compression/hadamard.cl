// The randomized Hadamard transform of jarilo/compression/stage_parts/rotation.py, and its inverse.
//
// Layout: a buffer comes with the place of each segment in it, and a value keeps its index within
// its segment. Sign i of a segment is bit i of its shared stream.
// Work: a group takes one Page, and does its padding, signs, butterflies and scaling in one pass
// over memory. For blocks of many pages, `cross_pages` does the other butterflies, three levels to
// a launch.
//
// Defines: PURPOSE (of the random stream), HALF (0, for lengths.inc).
#include "dialect.cl"
#include "bits.cl"
#include "stored.cl"
#include "codec.inc"
#include "lengths.inc"
#include "targets.inc"
#include "walsh.inc"

// `length` values from `start` on, of which the first `unpadded` exist before the rotation. It
// holds whole blocks, or lies `within` values into one.
typedef struct { int segment, start, length, unpadded, block, within, first_sign; } Page;

// A stage that may shrink rotates its input while WATCHING for huge values, and then AGAIN if any
// page had one.
enum { PLAINLY, WATCHING, AGAIN };

// Fills `page` with the transform of `from`, and returns the factor that makes that orthonormal.
// `peak` receives the largest magnitude before it.
FUNCTION real transform_page(SHARED_POINTER realv* page, SHARED_POINTER uint* signs,
                             SHARED_POINTER real* scratch, GLOBAL const uint* message,
                             uint first_block, Page own, GLOBAL const real* from, bool is_forward,
                             real* peak) {
    draw_signs(signs, own.length, own.first_sign, seed_of(message), first_block, own.segment,
               message[STEP_WORD]);
    int block = min(own.block, PAGE);
    *peak = load_page(page, from, is_forward ? own.unpadded : own.length, own.length, scratch);
    // Sums of subnormal values are exact, so only values that might overflow are scaled first.
    real headroom = *peak > LARGEST / PAGE ? block : 1, unit = 1 / headroom;
    FOR_LANES(i, 0, own.length, VECTOR) {
        realv values = page[AT(i)] * unit;
        page[AT(i)] = butterflies_within(is_forward ? values * signs_at(signs, i) : values, block);
    }
    finish_butterflies(page, own.length, block);
    return headroom / sqrt((real)block);
}

// `from` may be `to`, if it rotates PLAINLY.
KERNEL void rotate_pages(GLOBAL uint* message, uint first_block, GLOBAL const Page* pages,
                         GLOBAL const real* from, GLOBAL const int* from_places, GLOBAL real* to,
                         GLOBAL const int* to_places, int how) {
    SHARED realv page[PAGE / VECTOR];
    SHARED uint signs[SIGN_WORDS];
    SHARED real scratch[LANES];
    Page own = pages[GROUP];
    from += from_places[own.segment] + own.start;
    to += to_places[own.segment] + own.start;
    real peak, divisor = shrunk_by(message, how == AGAIN);
    if (how == AGAIN && divisor == 1) return;
    real factor =
        transform_page(page, signs, scratch, message, first_block, own, from, true, &peak) / divisor;
    if (how == WATCHING && LANE == 0) watch_peak(message, peak);
    FOR_CHUNK(i, count, own.length) store(saturated(page[AT(i)], factor), to + i, count);
}

KERNEL void unrotate_in_place(GLOBAL const uint* message, uint first_block,
                              GLOBAL const Page* pages, GLOBAL real* values,
                              GLOBAL const int* places) {
    SHARED realv page[PAGE / VECTOR];
    SHARED uint signs[SIGN_WORDS];
    SHARED real scratch[LANES];
    Page own = pages[GROUP];
    values += places[own.segment] + own.start;
    real peak;
    real factor =
        transform_page(page, signs, scratch, message, first_block, own, values, false, &peak);
    FOR_CHUNK(i, count, own.length)
        store(saturated(page[AT(i)], factor) * signs_at(signs, i), values + i, count);
}

KERNEL void unrotate_pages(GLOBAL const uint* message, uint first_block, GLOBAL const Page* pages,
                           GLOBAL const real* from, GLOBAL const int* from_places, GLOBAL real* one,
                           GLOBAL const int* one_places, real one_weight, GLOBAL real* other,
                           GLOBAL const int* other_places, real other_weight, int target_count,
                           int replaces, int shrinks) {
    SHARED realv page[PAGE / VECTOR];
    SHARED uint signs[SIGN_WORDS];
    SHARED real scratch[LANES];
    Page own = pages[GROUP];
    from += from_places[own.segment] + own.start;
    real peak;
    real factor = shrunk_by(message, shrinks) *
        transform_page(page, signs, scratch, message, first_block, own, from, false, &peak);
    Targets targets = TARGETS_AT(own.segment, own.start);
    FOR_CHUNK(i, count, own.unpadded)
        add_to(targets, i, saturated(page[AT(i)], factor) * signs_at(signs, i), count);
}

// A page's share of its block's butterflies of 1, 2 and 4 times this stride, in place.
KERNEL void cross_pages(GLOBAL const Page* pages, int stride, GLOBAL real* values,
                        GLOBAL const int* places) {
    Page own = pages[GROUP];
    values += places[own.segment] + own.start - own.within;
    int radix = min(own.block / stride, RADIX);
    real factor = RADIX / sqrt((real)radix);
    FOR_LANES(index, own.within / radix, (own.within + PAGE) / radix, VECTOR) {
        GLOBAL real* first = values + butterfly_start(index, stride, radix);
        realv v[RADIX];
#pragma unroll
        for (int k = 0; k < RADIX; k++)
            v[k] = k < radix ? load_whole(first + k * stride) * (REAL(1.0) / RADIX) : ZERO;
        butterflies_between(v);
#pragma unroll
        for (int k = 0; k < RADIX; k++)
            if (k < radix) store_whole(saturated(v[k], factor), first + k * stride);
    }
}
