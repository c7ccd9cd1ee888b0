// Top-k's pass over the dense values. list_hits counts the `length` values whose magnitude is not
// below `least`, as NaN is not, and lists them with their offsets if they fit. A group calls it
// together, and it follows codec.inc.
//
// Defines: LIST_RATIO, the values for each entry that the list can hold.
#if LANES == 1
#define TILE_MASKS 64

// Bit i says whether value i reaches `least`, for up to 32 values.
FUNCTION uint mask_of(GLOBAL const real* values, int count, real least) {
    uint mask = 0;
    if (count < 32) {
        for (int i = 0; i < count; i++) mask |= (uint)!(fabs(values[i]) < least) << i;
        return mask;
    }
    intv spread = (intv)0;
#pragma unroll
    for (int i = 0; i < 32; i += VECTOR) {
        intv bits = (intv)1 << (vector_indices() + i);
        spread |= to_intv(fabs(load_whole(values + i)) < SPLAT(least)) == 0 ? bits : (intv)0;
    }
    int parts[VECTOR];
    store_whole(spread, parts);
#pragma unroll
    for (int i = 0; i < VECTOR; i++) mask |= parts[i];
    return mask;
}

// No branch depends on a value: one that a CPU mispredicts also stalls its reading ahead.
FUNCTION int list_hits(GLOBAL const real* values, int length, real least, GLOBAL real* listed,
                       GLOBAL int* offsets, SHARED_POINTER uint* scratch) {
    int total = 0;
    for (int tile = 0; tile < length; tile += 32 * TILE_MASKS) {
        uint masks[TILE_MASKS];
        int starts[TILE_MASKS], used = 0, entry = total;
        for (int start = tile; start < min(tile + 32 * TILE_MASKS, length); start += 32) {
            uint mask = mask_of(values + start, length - start, least);
            masks[used] = mask;
            starts[used] = start;
            used += mask != 0;
            total += count_ones(mask);
        }
        if (total > length / LIST_RATIO) continue;
        for (int m = 0; m < used; entry++) {
            uint mask = masks[m], rest = mask & (mask - 1);
            int offset = starts[m] + lowest_one(mask);
            listed[entry] = values[offset];
            offsets[entry] = offset;
            masks[m] = rest;
            m += rest == 0;
        }
    }
    return total;
}
#else
#define LOADS_AHEAD 8  // A load that follows a branch or an atomic would wait for the one before.

// The lanes read a tile side by side, and note hits in masks. Then each lists those of one mask.
FUNCTION int list_hits(GLOBAL const real* values, int length, real least, GLOBAL real* listed,
                       GLOBAL int* offsets, SHARED_POINTER uint* scratch) {
    int total = 0;
    for (int tile = 0; tile < length; tile += 32 * LANES) {
        scratch[LANE] = 0;
        BARRIER();
        int count = min(length - tile, 32 * LANES);
        for (int first = LANE; first < count; first += LOADS_AHEAD * LANES) {
            real loaded[LOADS_AHEAD];
#pragma unroll
            for (int j = 0; j < LOADS_AHEAD; j++) {
                loaded[j] = values[tile + min(first + j * LANES, count - 1)];
            }
#pragma unroll
            for (int j = 0; j < LOADS_AHEAD; j++) {
                int i = first + j * LANES;
                bool is_hit = (i < count) & !(fabs(loaded[j]) < least);
                if (is_hit) shared_or(&scratch[i / 32], 1u << i % 32);
            }
        }
        BARRIER();
        uint mask = scratch[LANE], in_tile;
        int entry = total + group_scan(count_ones(mask), &in_tile, scratch);
        total += in_tile;
        for (; mask != 0 && total <= length / LIST_RATIO; mask &= mask - 1, entry++) {
            int offset = tile + 32 * LANE + lowest_one(mask);
            listed[entry] = values[offset];
            offsets[entry] = offset;
        }
    }
    return total;
}
#endif
