// EDEN: rotates a block, and sends each value's nearest centroid and one scale.
//
// Layout: group g's block has scale g. Its codes start at its own `start`, and the signs of its
// round r at bit ROUNDS x start + r x PAGE of the segment's own stream.
// Work: a group keeps one block in local memory from the gradient to the packed codes, or back.
//
// Defines: ROUNDS (of signs and butterflies), REACH and CELLS_PER_UNIT (the grid of
// `lowest_codes`), PURPOSE (of the random stream), HALF (0, for lengths.inc).
#include "dialect.cl"
#include "bits.cl"
#include "codes.cl"
#include "stored.cl"
#include "codec.inc"
#include "codes.inc"
#include "lengths.inc"
#include "targets.inc"
#include "walsh.inc"

// `length` is a power of two from 32 to PAGE.
typedef struct { int segment, start, length, unpadded; } Block;

FUNCTION void draw_rounds(SHARED_POINTER uint* signs, GLOBAL const uint* message, uint first_block,
                          Block own) {
    draw_signs(signs, (ROUNDS - 1) * PAGE + own.length, ROUNDS * own.start, own_seed_of(message),
               first_block, own.segment, message[STEP_WORD]);
}

// What makes the rounds orthonormal.
FUNCTION real shrinkage(int length) {
    real factor = 1;
    for (int turn = 0; turn < ROUNDS; turn++) factor /= length;
    return sqrt(factor);
}

FUNCTION realv look_up(GLOBAL const real* table, intv indices) {
    int places[VECTOR];
    real found[VECTOR];
    store_whole(indices, places);
#pragma unroll
    for (int i = 0; i < VECTOR; i++) found[i] = table[places[i]];
    return load_whole(found);
}

// A few edges are all tried, which is quicker than looking up.
FUNCTION intv scan_edges(realv y, int count, GLOBAL const real* edges, GLOBAL const real* centroids,
                         realv* nearest) {
    realv codes = ZERO;
    *nearest = SPLAT(centroids[0]);
    for (int i = 0; i < count; i++) {
        codes += y >= SPLAT(edges[i]) ? SPLAT(1) : ZERO;
        *nearest = y >= SPLAT(edges[i]) ? SPLAT(centroids[i + 1]) : *nearest;
    }
    return to_intv(codes);
}

// The grid gives a value's code or the one below, and that code's upper edge tells which.
FUNCTION intv search_grid(realv y, GLOBAL const real* lowest_codes, GLOBAL const real* edges) {
    y = y > SPLAT(-REACH) ? y : SPLAT(-REACH);  // This order takes a NaN into the grid too.
    y = y < SPLAT(REACH) ? y : SPLAT(REACH);
    realv codes = look_up(lowest_codes, to_intv((y + SPLAT(REACH)) * SPLAT(CELLS_PER_UNIT)));
    return to_intv(y >= look_up(edges, to_intv(codes)) ? codes + SPLAT(1) : codes);
}

KERNEL void eden_encode(GLOBAL const uint* message, uint first_block, GLOBAL const Block* blocks,
                        GLOBAL real* scales, GLOBAL uint* words, GLOBAL const int* starts, int bits,
                        GLOBAL const real* centroids, GLOBAL const real* lowest_codes,
                        GLOBAL const real* edges, int contracts, GLOBAL const real* x,
                        GLOBAL const int* places) {
    SHARED realv page[PAGE / VECTOR];
    SHARED uint signs[ROUNDS * SIGN_WORDS];
    SHARED real scratch[LANES];
    SHARED int tile[TILE];
    Block own = blocks[GROUP];
    draw_rounds(signs, message, first_block, own);
    x += places[own.segment] + own.start;
    real unit = unit_scale(load_page(page, x, own.unpadded, own.length, scratch));
    realv squares = ZERO;
    FOR_LANES(i, 0, own.length, VECTOR) {
        realv values = page[AT(i)] *= unit;
        squares += values * values;
    }
    real spread = sqrt(group_sum(vector_sum(squares), scratch) / own.length);

    for (int turn = 0; turn < ROUNDS; turn++) {
        FOR_LANES(i, 0, own.length, VECTOR)
            page[AT(i)] = butterflies_within(page[AT(i)] * signs_at(signs, turn * PAGE + i), PAGE);
        finish_butterflies(page, own.length, own.length);
    }

    real to_normal = spread != 0 ? shrinkage(own.length) / spread : 0;
    realv crosses = ZERO;
    squares = ZERO;
    FOR_TILES(start, count, own.length) {
        FOR_LANES(i, 0, count, VECTOR) {
            realv y = page[AT(start + i)] * to_normal, q;
            intv codes;
            if (bits <= 3) {
                codes = scan_edges(y, (1 << bits) - 1, edges, centroids, &q);
            } else {
                codes = search_grid(y, lowest_codes, edges);
                q = look_up(centroids, codes);
            }
            crosses += y * q;
            squares += q * q;
            store_whole(codes, tile + i);
        }
        write_codes(tile, count, bits, words + starts[own.segment], own.start + start);
    }
    real cross = group_sum(vector_sum(crosses), scratch);
    real square = group_sum(vector_sum(squares), scratch);
    real gain = contracts ? cross / square : cross != 0 ? own.length / cross : 0;
    if (LANE == 0) store(saturated(SPLAT(gain * spread), 1 / unit), scales + GROUP, 1);
}

KERNEL void eden_decode(GLOBAL const uint* message, uint first_block, GLOBAL const Block* blocks,
                        GLOBAL const real* scales, GLOBAL const uint* words,
                        GLOBAL const int* starts, int bits, GLOBAL const real* centroids,
                        GLOBAL real* one, GLOBAL const int* one_places, real one_weight,
                        GLOBAL real* other, GLOBAL const int* other_places, real other_weight,
                        int target_count, int replaces) {
    SHARED realv page[PAGE / VECTOR];
    SHARED uint signs[ROUNDS * SIGN_WORDS];
    SHARED int tile[TILE];
    Block own = blocks[GROUP];
    draw_rounds(signs, message, first_block, own);
    FOR_TILES(start, count, own.length) {
        read_codes(tile, count, bits, words + starts[own.segment], own.start + start);
        FOR_LANES(i, 0, count, VECTOR) {
            realv q = look_up(centroids, load_whole(tile + i));
            page[AT(start + i)] = butterflies_within(q, PAGE);
        }
    }
    for (int turn = ROUNDS - 1; turn > 0; turn--) {
        finish_butterflies(page, own.length, own.length);
        FOR_LANES(i, 0, own.length, VECTOR)
            page[AT(i)] = butterflies_within(page[AT(i)] * signs_at(signs, turn * PAGE + i), PAGE);
    }
    finish_butterflies(page, own.length, own.length);

    // An infinite scale turns the values into NaN here, before they could be saturated.
    real scale = scales[GROUP], factor = fabs(scale) < INFINITY ? shrinkage(own.length) : NAN;
    Targets targets = TARGETS_AT(own.segment, own.start);
    FOR_CHUNK(i, count, own.unpadded)
        add_to(targets, i, saturated(page[AT(i)] * signs_at(signs, i) * factor, scale), count);
}
