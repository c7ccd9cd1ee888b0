// What the cross-entropies share.
#include "loss.inc"

// 1 if a class beats the label: by a higher score, or an equal one and a lower index.
FUNCTION realv beats(realv x, realv index, realv score, realv label) {
    return ((x < score) | ((x == score) & (index >= label))) ? ZERO : SPLAT(1);
}

FUNCTION realv smoothed(realv index, realv label, real smoothing, int classes) {
    return (index == label ? SPLAT(1 - smoothing) : ZERO) + smoothing / classes;
}

// `gap` is from the label's logit up to the peak, and `gaps` the sum of that over all classes.
FUNCTION realv loss_of(realv sum, realv gap, realv gaps, real smoothing, int classes) {
    // Without smoothing, a class that is ruled out by a logit of minus infinity costs nothing.
    const realv spread = smoothing > 0 ? smoothing * gaps / (real)classes : ZERO;
    return log(sum) + (1 - smoothing) * gap + spread;
}

FUNCTION real weight_of(GLOBAL const real* sample_weights, GLOBAL const real* class_weights,
                        int row, int label) {
    return (sample_weights ? sample_weights[row] : 1) * (class_weights ? class_weights[label] : 1);
}
