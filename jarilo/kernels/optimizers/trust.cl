// LAMB and LANS: Adam's direction, scaled to the length of the weights. LANS adds a second one,
// which has no momentum. Three passes go over the chunks, and a group for each tensor sums up:
//
//   measure_gradients -> (lans_normalizers) -> trust_moments -> trust_ratios -> trust_apply
//
// The last pass works the directions out again, which is cheaper than storing them, so scratch
// memory is a few values for each chunk. update.inc gives the layout and the other defines.
//
// Defines: NESTEROV (1 for LANS, 0 for LAMB); LEAST_MEAN (a smaller m is zero).
#include "affinity.cl"
#include "stored.cl"
#include "moments.inc"

#define MEASURES (2 + NESTEROV)  // of a chunk: its weights, and each direction

// All that turns a tensor's gradient, moments and weights into its directions.
typedef struct {
    Moments moments;
    real scale, normalizer, clip, decay;
} Rule;

FUNCTION Rule rule_of(int tensor, GLOBAL const real* settings, GLOBAL const int* status,
                      GLOBAL const real* normalizers) {
#if NESTEROV
    const real scale = normalizers[2 * tensor], normalizer = normalizers[2 * tensor + 1];
#else
    const real scale = SETTING(RESCALE_GRAD, tensor), normalizer = 1;
#endif
    const Rule rule = {moments_of(tensor, settings, status), scale, normalizer,
                       SETTING(CLIP_GRADIENT, tensor), SETTING(WEIGHTS_DECAY, tensor)};
    return rule;
}

FUNCTION realv prepared(Rule rule, realv gradient) {
    const realv g = gradient * rule.scale * rule.normalizer;
    const realv capped = g < rule.clip ? g : SPLAT(rule.clip);
    return capped > -rule.clip ? capped : SPLAT(-rule.clip);
}

typedef struct {
    realv with_momentum, without;
} Directions;

FUNCTION Directions directions_of(Rule rule, realv g, realv m, realv v, realv w) {
    const realv inverse = REAL(1.0) / denominator(rule.moments, v), decay = rule.decay * w;
    const Directions both = {m * rule.moments.unbias_m * inverse + decay, g * inverse + decay};
    return both;
}

#if NESTEROV
#define LOG_OF_ZERO REAL(-1000.0)

// 1 / |gradient|, as two factors. With a decay, it is that of the longest recent gradient, whose
// logarithm `log_norms` keeps.
KERNEL void lans_normalizers(GLOBAL const int* first_chunks, GLOBAL const real* settings,
                             GLOBAL const int* status, GLOBAL const real* peaks,
                             GLOBAL const real* squares, GLOBAL real* log_norms,
                             GLOBAL real* normalizers) {
    SHARED real scratch[LANES];
    const int tensor = GROUP, begin = first_chunks[tensor], end = first_chunks[tensor + 1];
    const Length norm = length_of(peaks, squares, 1, begin, end, scratch);
    if (LANE == 0) {
        normalizers += 2 * tensor;
        normalizers[0] = norm.scale;
        normalizers[1] = norm.root > 0 ? SETTING(GRADIENT_SIGN, tensor) / norm.root : 0;
        const real decay = SETTING(NORM_DECAY, tensor);
        if (decay > 0 && !status[MASKED]) {
            const real own = norm.root > 0 ? log(norm.root) - log(norm.scale) : LOG_OF_ZERO;
            const real longest = fmax(own, log_norms[tensor] + log(decay));
            log_norms[tensor] = longest;
            normalizers[1] *= exp(own - longest);
        }
    }
}
#endif

// A length from 1 / MODERATE to MODERATE comes out right from plain squares. Any other does once
// the values are multiplied or divided by RESCALE (Blue, ACM TOMS 4, 1978).
#if sizeof_dtype == 8
#define MODERATE 1e120
#define RESCALE 1e190
#else
#define MODERATE 1e12f
#define RESCALE 1e26f
#endif

// FOR_CHUNK in the least code, so that a rare loop takes no registers from the usual one.
#define FOR_CHUNK_RARELY(i, count, chunk)                                                  \
    _Pragma("unroll 1") for (int i = LANE * VECTOR, count = (chunk).length - i; count > 0; \
                             i += LANES * VECTOR, count -= LANES * VECTOR)

// What trust_moments measures: for k = 0 the weights (rounded to float16, as in MXNet), and for 1
// and 2 the directions. The pointers are to the values in question.
FUNCTION realv measured(int k, Rule rule, GLOBAL const real* masters, GLOBAL const stored* weights,
                        GLOBAL const stored* gradients, GLOBAL const real* means,
                        GLOBAL const real* variances, int count) {
    if (k == 0) return load_stored(weights, count);
    const Directions both =
        directions_of(rule, prepared(rule, load_stored(gradients, count)), load(means, count),
                      load(variances, count), load_weights(masters, weights, count));
    return k == 1 ? both.with_momentum : both.without;
}

// Advances the moments. `peaks` and `squares` get a chunk's measures as measure_chunk makes them,
// except that the longest length among the lanes stands in for the peak, which is slow to track.
KERNEL void trust_moments(GLOBAL const int* chunks, GLOBAL const real* settings,
                          GLOBAL const int* status, GLOBAL const real* masters,
                          GLOBAL const stored* weights, GLOBAL const stored* gradients,
                          GLOBAL real* means, GLOBAL real* variances,
                          GLOBAL const real* normalizers, GLOBAL const real* gradient_peaks,
                          GLOBAL real* peaks, GLOBAL real* squares) {
    SHARED real scratch[LANES];
    const Chunk chunk = chunk_to_update(chunks, GROUP, status);
    const Rule rule = rule_of(chunk.tensor, settings, status, normalizers);
    masters += chunk.masters, weights += chunk.weights, gradients += chunk.gradients;
    means += SLOT(MEANS, chunk), variances += SLOT(VARIANCES, chunk);
    realv of_weights = ZERO, with_momentum = ZERO, without = ZERO;
    FOR_CHUNK(i, count, chunk.length) {
        fetch_tensors(masters + i, gradients + i, means + i, variances + i);
        const realv g = prepared(rule, load_stored(gradients + i, count));
        const realv m = next_m(rule.moments, load(means + i, count), g, LEAST_MEAN);
        const realv v = next_v(rule.moments, load(variances + i, count), g);
        const realv w = load_weights(masters + i, weights + i, count);
        const realv rounded = HALF ? load_stored(weights + i, count) : w;
        const Directions both = directions_of(rule, g, m, v, w);
        store(m, means + i, count);
        store(v, variances + i, count);
        of_weights += rounded * rounded;
        with_momentum += both.with_momentum * both.with_momentum;
        without += both.without * both.without;
    }
    // Sparse gradients leave many chunks idle. A direction's sum of 0 is then no underflow,
    // given LANS's floor under m.
    const bool idle = NESTEROV && gradient_peaks[chunk.index] == 0 && rule.decay == 0;
    _Pragma("unroll 1") for (int k = 0; k < MEASURES; k++) {
        real root = sqrt(vector_sum(k == 0 ? of_weights : k == 1 ? with_momentum : without));
        real rescale = 1;
        if (root > MODERATE || (root < 1 / MODERATE && !(root == 0 && idle && k > 0))) {
            rescale = root > 1 ? 1 / RESCALE : RESCALE;
            realv sum = ZERO;
            FOR_CHUNK_RARELY(i, count, chunk) {
                const realv scaled = rescale * measured(k, rule, masters + i, weights + i,
                                                        gradients + i, means + i, variances + i,
                                                        count);
                sum += scaled * scaled;
            }
            root = sqrt(vector_sum(sum));
        }
        const real peak = group_max(root / rescale, scratch);
        const real share = root * (unit_scale(peak) / rescale);
        const real total = group_sum(share * share, scratch);
        if (LANE == 0) {
            peaks[MEASURES * chunk.index + k] = peak;
            squares[MEASURES * chunk.index + k] = total;
        }
    }
}

// For each of a tensor's directions: a scale that brings it near 1, and how far to move along
// it then. The trust ratio itself might not fit the type.
KERNEL void trust_ratios(GLOBAL const int* first_chunks, GLOBAL const real* settings,
                         GLOBAL const real* rate_scale, GLOBAL const real* peaks,
                         GLOBAL const real* squares, GLOBAL real* strides) {
    SHARED real scratch[LANES];
    const int tensor = GROUP, begin = first_chunks[tensor], end = first_chunks[tensor + 1];
    const Length own = length_of(peaks, squares, MEASURES, begin, end, scratch);
    const real bounded = fmin(fmax(own.root / own.scale, SETTING(LOWER_BOUND, tensor)),
                              SETTING(UPPER_BOUND, tensor));
    const real rate = SETTING(LEARNING_RATE, tensor) * *rate_scale;
    for (int k = 0; k <= NESTEROV; k++) {
        const Length norm =
            length_of(peaks + 1 + k, squares + 1 + k, MEASURES, begin, end, scratch);
        const real blend = k == 0 ? SETTING(BETA1, tensor) : SETTING(GAIN1, tensor);
        const real share = NESTEROV ? rate * blend : rate;
        const bool has_ratio = bounded > 0 && norm.root > 0;
        if (LANE == 0) {
            strides[4 * tensor + 2 * k] = has_ratio ? norm.scale : 1;
            strides[4 * tensor + 2 * k + 1] = has_ratio ? share * bounded / norm.root : share;
        }
    }
}

KERNEL void trust_apply(GLOBAL const int* chunks, GLOBAL const real* settings,
                        GLOBAL const int* status, GLOBAL real* masters, GLOBAL stored* weights,
                        GLOBAL const stored* gradients, GLOBAL const real* means,
                        GLOBAL const real* variances, GLOBAL const real* normalizers,
                        GLOBAL const real* strides) {
    // A CPU's cores keep their own chunks. A GPU goes backwards, since the end is in its cache.
    const Chunk chunk = chunk_to_update(chunks, LANES == 1 ? GROUP : GROUPS - 1 - GROUP, status);
    const Rule rule = rule_of(chunk.tensor, settings, status, normalizers);
    strides += 4 * chunk.tensor;
    const real scale1 = strides[0], stride1 = strides[1], scale2 = strides[2], stride2 = strides[3];
    masters += chunk.masters, weights += chunk.weights, gradients += chunk.gradients;
    means += SLOT(MEANS, chunk), variances += SLOT(VARIANCES, chunk);
    FOR_CHUNK(i, count, chunk.length) {
        fetch_tensors(masters + i, gradients + i, means + i, variances + i);
        const realv g = prepared(rule, load_stored(gradients + i, count));
        const realv w = load_weights(masters + i, weights + i, count);
        const Directions both =
            directions_of(rule, g, load(means + i, count), load(variances + i, count), w);
        realv step = both.with_momentum * scale1 * stride1;
        if (NESTEROV) step += both.without * scale2 * stride2;
        store_weights(w - step, masters + i, weights + i, count);
    }
}
