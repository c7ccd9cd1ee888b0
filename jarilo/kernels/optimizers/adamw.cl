// AdamW in one pass, with a group for each chunk. update.inc gives the layout and the defines.
#include "affinity.cl"
#include "stored.cl"
#include "moments.inc"

KERNEL void adamw_apply(GLOBAL const int* chunks, GLOBAL const real* settings,
                        GLOBAL const int* status, GLOBAL real* masters, GLOBAL stored* weights,
                        GLOBAL const stored* gradients, GLOBAL real* means, GLOBAL real* variances,
                        GLOBAL const real* rate_scale) {
    const Chunk chunk = chunk_to_update(chunks, GROUP, status);
    adamw_step(chunk, SETTING(LEARNING_RATE, chunk.tensor) * *rate_scale, settings, status, masters,
               weights, gradients, means, variances);
}
