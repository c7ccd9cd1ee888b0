// quick_exp: exp for the inner loops of softmaxes and activations.
//
// A CPU runtime's own exp is a call, which spills all vector registers. This one is inlined, and
// within two units in the last place. It gives 0 below exp(-87), and infinity above exp(88).
#ifndef EXPONENTIAL
#define EXPONENTIAL

#if VECTOR == 1 || sizeof_dtype == 8
#define quick_exp exp
#else
FUNCTION realv quick_exp(realv x) {
    // x = n log(2) + rest. Adding 1.5 * 2^23 rounds n, and leaves it in the lowest bits.
    const intv bits = JOIN(as_int, VECTOR)(MAD(x, SPLAT(1.44269504f), SPLAT(12582912.0f)));
    const realv n = to_realv(bits - 0x4B400000);
    const realv rest = MAD(n, SPLAT(-1.42860682e-6f), MAD(n, SPLAT(-0.693145752f), x));
    realv series = SPLAT(1.0f / 5040);
    const float terms[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
#pragma unroll
    for (int i = 0; i < 7; i++) series = MAD(series, rest, SPLAT(terms[i]));
    const realv value = series * JOIN(as_float, VECTOR)((bits + 127) << 23);
    return x < SPLAT(-87) ? ZERO : x > SPLAT(88) ? SPLAT(INFINITY) : value;
}
#endif

#endif
