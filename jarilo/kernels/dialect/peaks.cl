// The two limits that a profile sets kernels against: arithmetic in registers, and a plain copy.
//
// Layout: `sums` has a vector for each lane of each group; a copy has `count` values.
// Work: each lane runs its own chains; the groups share a copy's range.
// Defines: CHAINS, the sums that a lane keeps going at once.
#include "dialect.cl"

// Chain i starts at sums + i, and takes `steps` times x = x * factor + term. Their mean is stored.
KERNEL void multiply_add(GLOBAL real* sums, real factor, real term, int steps) {
    GLOBAL real* own = sums + (GROUP * LANES + LANE) * VECTOR;
    // Were a vector's values known to be equal, the compiler might compute only one of them.
    const realv start = load_whole(own);
    realv chains[CHAINS];
#pragma unroll
    for (int i = 0; i < CHAINS; i++) chains[i] = start + (real)i;
#pragma unroll 4
    for (int step = 0; step < steps; step++) {
#pragma unroll
        for (int i = 0; i < CHAINS; i++) chains[i] = chains[i] * SPLAT(factor) + SPLAT(term);
    }
    realv total = ZERO;
#pragma unroll
    for (int i = 0; i < CHAINS; i++) total += chains[i];
    store_whole(total / (real)CHAINS, own);
}

KERNEL void copy(GLOBAL const real* RESTRICT source, GLOBAL real* RESTRICT target, int count) {
    FOR_SHARE(i, count, VECTOR) store(load(source + i, count - i), target + i, count - i);
}
