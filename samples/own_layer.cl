// The Swish of own_layer.py, for OpenCL.
//
// Layout: `count` values, in rows of FEATURES. `err_input` is null if it is not needed.
// Work: forward, a work item for each value. Backward, one for each feature, which sums its column.
// Defines: FEATURES; dtype, which every program is given.

__kernel void forward(__global const dtype* input, __global const dtype* beta,
                      __global dtype* output, int count) {
    const int i = get_global_id(0);
    if (i < count) output[i] = input[i] / (1 + exp(-beta[i % FEATURES] * input[i]));
}

__kernel void backward(__global const dtype* input, __global const dtype* beta,
                       __global const dtype* err_output, __global dtype* err_input,
                       __global dtype* gradient_beta, int count) {
    const int feature = get_global_id(0);
    if (feature >= FEATURES) return;
    dtype sum = 0;
    for (int i = feature; i < count; i += FEATURES) {
        const dtype gate = 1 / (1 + exp(-beta[feature] * input[i]));
        const dtype through_gate = err_output[i] * input[i] * gate * (1 - gate);
        sum += through_gate * input[i];
        if (err_input) err_input[i] = err_output[i] * gate + through_gate * beta[feature];
    }
    gradient_beta[feature] = sum;
}
