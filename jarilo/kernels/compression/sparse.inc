// The last step in decoding a sparse stage. The groups share out the picks, whose positions are
// distinct and within the target.

KERNEL void scatter_add(GLOBAL const uint* message, GLOBAL const int* RESTRICT positions,
                        GLOBAL const real* RESTRICT picked, int count, real weight,
                        GLOBAL real* RESTRICT target, GLOBAL const Run* RESTRICT runs,
                        int run_count) {
    if (is_void(message)) return;
    FOR_SHARE(i, count, 1) target[place_of(positions[i], runs, run_count)] += weight * picked[i];
}
