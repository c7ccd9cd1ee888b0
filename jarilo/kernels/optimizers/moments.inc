// Adam's running means of the gradient (m) and of its square (v), which are stored without bias
// correction.
#include "update.inc"

typedef struct {
    real beta1, beta2, gain1, gain2, epsilon;
    real unbias_m, unbias_root;  // 1 / (1 - beta1^t) and 1 / sqrt(1 - beta2^t)
} Moments;

FUNCTION Moments moments_of(int tensor, GLOBAL const real* settings, GLOBAL const int* status) {
    const real step = (real)max(status[STEPS_TAKEN], 1);
    // expm1 keeps the digits that 1 - pow(0.999, t) would lose.
    const Moments moments = {
        SETTING(BETA1, tensor), SETTING(BETA2, tensor),
        SETTING(GAIN1, tensor), SETTING(GAIN2, tensor), SETTING(EPSILON, tensor),
        -1 / expm1(step * SETTING(LOG_BETA1, tensor)),
        1 / sqrt(-expm1(step * SETTING(LOG_BETA2, tensor)))};
    return moments;
}

FUNCTION realv next_m(Moments rule, realv m, realv gradient, real least) {
    return flushed(rule.beta1 * m + rule.gain1 * gradient, least);
}

FUNCTION realv next_v(Moments rule, realv v, realv gradient) {
    return flushed(rule.beta2 * v + rule.gain2 * gradient * gradient, SMALLEST_NORMAL);
}

FUNCTION realv denominator(Moments rule, realv v) {
    return sqrt(v) * rule.unbias_root + rule.epsilon;
}

FUNCTION void fetch_tensors(GLOBAL const real* masters, GLOBAL const stored* gradients,
                            GLOBAL const real* means, GLOBAL const real* variances) {
    FETCH_AHEAD(masters);
    FETCH_AHEAD(gradients);
    FETCH_AHEAD(means);
    FETCH_AHEAD(variances);
}

FUNCTION void adamw_step(Chunk chunk, real rate, GLOBAL const real* settings,
                         GLOBAL const int* status, GLOBAL real* masters, GLOBAL stored* weights,
                         GLOBAL const stored* gradients, GLOBAL real* means,
                         GLOBAL real* variances) {
    const Moments rule = moments_of(chunk.tensor, settings, status);
    const real kept = 1 - rate * SETTING(WEIGHTS_DECAY, chunk.tensor);
    masters += chunk.masters, weights += chunk.weights, gradients += chunk.gradients;
    means += SLOT(MEANS, chunk), variances += SLOT(VARIANCES, chunk);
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
