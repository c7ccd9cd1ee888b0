// AdamW in one pass, with a group for each chunk. update.inc gives the layout and the defines.
#include "affinity.cl"
#include "stored.cl"
#include "moments.inc"

KERNEL void adamw_apply(GLOBAL const int* chunks, GLOBAL const real* settings,
                        GLOBAL const int* status, GLOBAL real* masters, GLOBAL stored* weights,
                        GLOBAL const stored* gradients, GLOBAL real* means, GLOBAL real* variances,
                        GLOBAL const real* rate_scale) {
    const Chunk chunk = chunk_to_update(chunks, GROUP, status);
    const Moments rule = moments_of(chunk.tensor, settings, status);
    const real rate = SETTING(LEARNING_RATE, chunk.tensor) * *rate_scale;
    const real kept = 1 - rate * SETTING(WEIGHTS_DECAY, chunk.tensor);
    masters += chunk.masters, weights += chunk.weights, gradients += chunk.gradients;
    means += chunk.first, variances += chunk.second;
    FOR_CHUNK(i, count, chunk.length) {
        fetch_tensors(masters + i, gradients + i, means + i, variances + i);
        const realv g = load_stored(gradients + i, count);
        const realv m = next_m(rule, load(means + i, count), g, SMALLEST_NORMAL);
        const realv v = next_v(rule, load(variances + i, count), g);
        const realv w = load_weights(masters + i, weights + i, count);
        store(m, means + i, count);
        store(v, variances + i, count);
        store_weights(kept * w - rate * rule.unbias_m * (m / denominator(rule, v)), masters + i,
                      weights + i, count);
    }
}
