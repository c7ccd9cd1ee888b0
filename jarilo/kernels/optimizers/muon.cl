// Muon around its Newton-Schulz iteration, which is made of products, with a group for each chunk:
//
//   muon_momentum -> muon_normalize -> (products on `directions`) -> muon_apply
//
// A tensor whose STRETCH is 0 has `variances` in place of `directions`, and takes AdamW's step.
// update.inc gives the layout and the defines.
#include "affinity.cl"
#include "stored.cl"
#include "moments.inc"

#define NORM_EPSILON REAL(1e-7)  // both as in muon.py
#define NEGLIGIBLE REAL(1e-12)

// Advances the momentum, and makes Nesterov's direction with its measures, as measure_chunk would.
KERNEL void muon_momentum(GLOBAL const int* chunks, GLOBAL const real* settings,
                          GLOBAL const int* status, GLOBAL const real* masters,
                          GLOBAL const stored* weights, GLOBAL const stored* gradients,
                          GLOBAL real* means, GLOBAL const real* variances, GLOBAL real* directions,
                          GLOBAL real* peaks, GLOBAL real* squares) {
    SHARED real scratch[LANES];
    const Chunk chunk = chunk_to_update(chunks, GROUP, status);
    const int length = SETTING(STRETCH, chunk.tensor) != 0 ? chunk.length : 0;
    const real momentum = SETTING(MOMENTUM, chunk.tensor);
    const real gain = SETTING(MOMENTUM_GAIN, chunk.tensor);
    gradients += chunk.gradients, means += SLOT(MEANS, chunk);
    directions += SLOT(DIRECTIONS, chunk);
    realv largest = ZERO, sum = ZERO;
    FOR_CHUNK(i, count, length) {
        const realv share = gain * load_stored(gradients + i, count);
        const realv m = flushed(momentum * load(means + i, count) + share, SMALLEST_NORMAL);
        const realv direction = share + momentum * m;
        store(m, means + i, count);
        store(direction, directions + i, count);
        largest = fabs(direction) > largest ? fabs(direction) : largest;
    }
    const real peak = group_max(vector_max(largest), scratch), scale = unit_scale(peak);
    FOR_CHUNK(i, count, length) {
        const realv scaled = load(directions + i, count) * scale;
        sum += scaled * scaled;
    }
    const real total = group_sum(vector_sum(sum), scratch);
    if (LANE == 0) peaks[chunk.index] = peak, squares[chunk.index] = total;
}

// Gives each direction the length 1. Every group joins the few measures of its tensor for itself.
KERNEL void muon_normalize(GLOBAL const int* chunks, GLOBAL const real* settings,
                           GLOBAL const int* status, GLOBAL const real* masters,
                           GLOBAL const stored* weights, GLOBAL const stored* gradients,
                           GLOBAL const real* means, GLOBAL const real* variances,
                           GLOBAL real* directions, GLOBAL const int* first_chunks,
                           GLOBAL const real* peaks, GLOBAL const real* squares) {
    SHARED real scratch[LANES];
    const Chunk chunk = chunk_to_update(chunks, GROUP, status);
    const int length = SETTING(STRETCH, chunk.tensor) != 0 ? chunk.length : 0;
    const int begin = first_chunks[chunk.tensor];
    const int end = length ? first_chunks[chunk.tensor + 1] : begin;
    const Length norm = length_of(peaks, squares, 1, begin, end, scratch);
    const real factor = 1 / (norm.root / norm.scale + NORM_EPSILON);
    directions += SLOT(DIRECTIONS, chunk);
    FOR_CHUNK(i, count, length) {
        const realv direction = load(directions + i, count) * factor;
        store(flushed(direction, NEGLIGIBLE), directions + i, count);
    }
}

KERNEL void muon_apply(GLOBAL const int* chunks, GLOBAL const real* settings,
                       GLOBAL const int* status, GLOBAL real* masters, GLOBAL stored* weights,
                       GLOBAL const stored* gradients, GLOBAL real* means, GLOBAL real* variances,
                       GLOBAL const real* directions, GLOBAL const real* rate_scale) {
    const Chunk chunk = chunk_to_update(chunks, GROUP, status);
    const real rate = SETTING(LEARNING_RATE, chunk.tensor) * *rate_scale;
    const real stretch = SETTING(STRETCH, chunk.tensor);
    if (stretch == 0) {
        adamw_step(chunk, rate, settings, status, masters, weights, gradients, means, variances);
        return;
    }
    const real kept = 1 - rate * SETTING(WEIGHTS_DECAY, chunk.tensor);
    masters += chunk.masters, weights += chunk.weights, directions += SLOT(DIRECTIONS, chunk);
    FOR_CHUNK(i, count, chunk.length) {
        const realv w = load_weights(masters + i, weights + i, count);
        const realv step = rate * stretch * load(directions + i, count);
        store_weights(kept * w - step, masters + i, weights + i, count);
    }
}
