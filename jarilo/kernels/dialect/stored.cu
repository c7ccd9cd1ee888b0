// `stored`: the type that tensors have in memory, where that may be narrower than `real`.
// NVRTC comes without cuda_fp16.h, and these kernels wait for memory, so bits are moved by hand.
//
// Defines: HALF (tensors are float16, and `real` is float).
#if HALF
typedef unsigned short stored;

FUNCTION float from_half(unsigned bits) {
    const unsigned sign = (bits & 0x8000u) << 16, rest = (bits & 0x7fffu) << 13;
    if (rest >= 0x0f800000u) return __uint_as_float(sign | rest | 0x7f800000u);  // inf and NaN
    return __uint_as_float(sign | rest) * __uint_as_float(0x77800000u);  // 2^112 mends the bias
}

// To the nearest, and a tie to the even one.
FUNCTION stored to_half(float value) {
    const unsigned sign = (__float_as_uint(value) >> 16) & 0x8000u;
    const unsigned rest = __float_as_uint(value) & 0x7fffffffu;
    if (rest > 0x7f800000u) return sign | 0x7e00u;   // NaN
    if (rest >= 0x47800000u) return sign | 0x7c00u;  // 2^16 and up
    // Below 2^-14, float16 has the spacing that float has at 0.5, so an addition rounds it.
    if (rest < 0x38800000u) return sign | (__float_as_uint(fabs(value) + 0.5f) & 0x7ffu);
    return sign | ((rest - 0x38000000u + 0xfffu + ((rest >> 13) & 1u)) >> 13);
}

FUNCTION real load_stored(const stored* from, int count) { return from_half(*from); }
FUNCTION void store_stored(real value, stored* to, int count) { *to = to_half(value); }
FUNCTION real as_stored(real value) { return from_half(to_half(value)); }
#else
typedef real stored;
#define load_stored load
#endif
