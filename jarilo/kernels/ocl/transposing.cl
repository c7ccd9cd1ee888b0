// Transposes VECTOR vectors in registers, for kernels that are built for CPUs alone.

// Dealing the values out to two hands, log2(VECTOR) times, does it.
FUNCTION void deal(realv a, realv b, int turn, realv* first, realv* second) {
#if VECTOR == 8  // AVX2 shuffles quickly only within halves, so those change places last.
    *first = turn < 4 ? (realv)(a.s02, b.s02, a.s46, b.s46) : (realv)(a.lo, b.lo);
    *second = turn < 4 ? (realv)(a.s13, b.s13, a.s57, b.s57) : (realv)(a.hi, b.hi);
#elif VECTOR > 1
    *first = (realv)(a.even, b.even), *second = (realv)(a.odd, b.odd);
#endif
}

FUNCTION void transpose_square(realv* square) {
#pragma unroll
    for (int turn = 1; turn < VECTOR; turn *= 2) {
        realv next[VECTOR];
#pragma unroll
        for (int i = 0; i < VECTOR / 2; i++)
            deal(square[2 * i], square[2 * i + 1], turn, next + i, next + i + VECTOR / 2);
#pragma unroll
        for (int i = 0; i < VECTOR; i++) square[i] = next[i];
    }
}
