// The Swish of own_layer.py, for CUDA. The layout, the work and the defines are own_layer.cl's.

extern "C" __global__ void forward(const dtype* input, const dtype* beta, dtype* output, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) output[i] = input[i] / (1 + exp(-beta[i % FEATURES] * input[i]));
}

extern "C" __global__ void backward(const dtype* input, const dtype* beta, const dtype* err_output,
                                    dtype* err_input, dtype* gradient_beta, int count) {
    const int feature = blockIdx.x * blockDim.x + threadIdx.x;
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
