// The arithmetic of feedback rules, under a count of `faults` that masks all of it.
//
// A kernel that takes chunks has a group for each. Its Segments hold tensors of the same sizes, so
// their tables differ only in the places. The others have one group.
//
// Defines: none of its own.
#include "dialect.cl"
#include "bits.cl"
#include "codec.inc"

KERNEL void clear_faults(GLOBAL uint* faults) {
    if (LANE == 0) *faults = 0;
}

KERNEL void check_void(GLOBAL uint* faults, GLOBAL const uint* message) {
    if (LANE == 0 && is_void(message)) *faults = 1;
}

// A fault if base + rate * values is not finite. Without `has_base`, the base is zero.
KERNEL void check_sum(GLOBAL uint* faults, GLOBAL const real* values, GLOBAL const Chunk* chunks,
                      GLOBAL const real* rates, GLOBAL const real* base,
                      GLOBAL const Chunk* base_chunks, int has_base) {
    SHARED uint scratch[LANES];
    Chunk chunk = chunks[GROUP];
    int base_place = base_chunks[GROUP].place;
    real rate = rates[chunk.segment];
    realv zero_or_nan = ZERO;
    FOR_LANES(i, 0, chunk.length, VECTOR) {
        int count = chunk.length - i;
        realv sum = rate * load(values + chunk.place + i, count);
        if (has_base) sum += load(base + base_place + i, count);
        zero_or_nan += ZERO_OR_NAN(sum);
    }
    uint lanes_spoiled = group_total(vector_sum(zero_or_nan) != 0, scratch);
    if (LANE == 0 && lanes_spoiled) global_add(faults, 1u);
}

// Adds `values` to `into`. A fault if room * that sum is not finite.
KERNEL void add_checked(GLOBAL uint* faults, GLOBAL real* into, GLOBAL const Chunk* into_chunks,
                        GLOBAL const real* values, GLOBAL const Chunk* chunks, real room) {
    SHARED uint scratch[LANES];
    Chunk chunk = chunks[GROUP];
    int into_place = into_chunks[GROUP].place;
    realv zero_or_nan = ZERO;
    FOR_LANES(i, 0, chunk.length, VECTOR) {
        int count = chunk.length - i;
        realv sum = load(into + into_place + i, count) + load(values + chunk.place + i, count);
        store(sum, into + into_place + i, count);
        zero_or_nan += ZERO_OR_NAN(room * sum);
    }
    uint lanes_spoiled = group_total(vector_sum(zero_or_nan) != 0, scratch);
    if (LANE == 0 && lanes_spoiled) global_add(faults, 1u);
}

// Stores base + rate * values, unless there is a fault. `into` may be either of those.
KERNEL void put_sum(GLOBAL const uint* faults, GLOBAL real* into, GLOBAL const Chunk* into_chunks,
                    GLOBAL const real* values, GLOBAL const Chunk* chunks, GLOBAL const real* rates,
                    GLOBAL const real* base, GLOBAL const Chunk* base_chunks, int has_base) {
    if (*faults) return;
    Chunk chunk = chunks[GROUP];
    int into_place = into_chunks[GROUP].place, base_place = base_chunks[GROUP].place;
    real rate = rates[chunk.segment];
    FOR_LANES(i, 0, chunk.length, VECTOR) {
        int count = chunk.length - i;
        realv sum = rate * load(values + chunk.place + i, count);
        if (has_base) sum += load(base + base_place + i, count);
        store(sum, into + into_place + i, count);
    }
}

KERNEL void spoil_values(GLOBAL const uint* faults, GLOBAL real* values,
                         GLOBAL const Chunk* chunks) {
    if (!*faults) return;
    Chunk chunk = chunks[GROUP];
    FOR_LANES(i, 0, chunk.length, VECTOR) {
        store(SPLAT((real)NAN), values + chunk.place + i, chunk.length - i);
    }
}
