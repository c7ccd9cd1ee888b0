// Transposes VECTOR vectors in registers, for kernels that are built for CPUs alone.

FUNCTION void transpose_square(realv* square) {
#if VECTOR > 1
    // Dealing the values out to two hands, log2(VECTOR) times, does it.
#pragma unroll
    for (int turn = 1; turn < VECTOR; turn *= 2) {
        realv next[VECTOR];
#pragma unroll
        for (int i = 0; i < VECTOR / 2; i++) {
            next[i] = (realv)(square[2 * i].even, square[2 * i + 1].even);
            next[i + VECTOR / 2] = (realv)(square[2 * i].odd, square[2 * i + 1].odd);
        }
#pragma unroll
        for (int i = 0; i < VECTOR; i++) square[i] = next[i];
    }
#endif
}
