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
