// Changing gradients in place before the update: accumulation, and clipping by their joint length.
//
// Layout: a row of `chunks` is ChunkTable's, for the gradients and then their totals if any.
// `norm` is the joint length, as the scale and the root of a Length.
// Work: a group takes one chunk. `join_lengths` is one group.
// Defines: HALF (gradients are float16; totals are always `real`).
#include "affinity.cl"
#include "stored.cl"
#include "lengths.inc"

#if !HALF
#define store_stored store
#endif

#define INDEX 0
#define LENGTH 3
#define GRADIENTS 4
#define TOTALS 5

// Adds the gradients to the totals. At a step's end the sums replace the gradients instead.
KERNEL void accumulate(GLOBAL const int* chunks, GLOBAL stored* gradients, GLOBAL real* totals,
                       int step_ended) {
    GLOBAL const int* chunk = chunks + GROUP * (TOTALS + 1);
    const int length = chunk[LENGTH];
    gradients += chunk[GRADIENTS], totals += chunk[TOTALS];
    FOR_CHUNK(i, count, length) {
        const realv sum = load(totals + i, count) + load_stored(gradients + i, count);
        if (step_ended) store_stored(sum, gradients + i, count);
        store(step_ended ? ZERO : sum, totals + i, count);
    }
}

KERNEL void measure(GLOBAL const int* chunks, GLOBAL const stored* gradients, GLOBAL real* peaks,
                    GLOBAL real* squares) {
    SHARED real scratch[LANES];
    GLOBAL const int* chunk = chunks + GROUP * (GRADIENTS + 1);
    measure_chunk(gradients + chunk[GRADIENTS], chunk[LENGTH], peaks + chunk[INDEX],
                  squares + chunk[INDEX], scratch);
}

KERNEL void join_lengths(GLOBAL const real* peaks, GLOBAL const real* squares, GLOBAL real* norm,
                         int chunk_count) {
    SHARED real scratch[LANES];
    const Length whole = length_of(peaks, squares, 1, 0, chunk_count, scratch);
    if (LANE == 0) norm[0] = whole.scale, norm[1] = whole.root;
}

// Gradients that are not all finite stay as they are, for the update to find.
KERNEL void clip(GLOBAL const int* chunks, GLOBAL stored* gradients, GLOBAL const real* norm,
                 real max_norm) {
    GLOBAL const int* chunk = chunks + GROUP * (GRADIENTS + 1);
    const real scale = norm[0], root = norm[1];
    const int length = root > max_norm * scale && root <= LARGEST ? chunk[LENGTH] : 0;
    const real factor = max_norm / root;
    gradients += chunk[GRADIENTS];
    FOR_CHUNK(i, count, length)
        store_stored(load_stored(gradients + i, count) * scale * factor, gradients + i, count);
}
