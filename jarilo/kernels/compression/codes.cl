// How OpenCL spells the words of codes.inc: the bits of a realv and, for CPU shape, the steps of
// packing and a Philox of vectors. It follows bits.cl.
#if VECTOR == 1
typedef real_bits bitsv;
#define bitsv_of(x) bits_of(x)
#define realv_of(bits) real_of(bits)
#define to_bitsv(x) ((real_bits)(x))
#define one_if(condition) ((int)(condition))
#else

#if sizeof_dtype == 8
#define BITSV JOIN(ulong, VECTOR)
#else
#define BITSV JOIN(uint, VECTOR)
#endif
typedef BITSV bitsv;
#define bitsv_of(x) JOIN(as_, BITSV)(x)
#define realv_of(bits) JOIN(as_, JOIN(dtype, VECTOR))(bits)
#define to_bitsv(x) JOIN(convert_, BITSV)(x)
#define one_if(condition) (-to_intv(condition))

// These two see neighbouring words as one u64, since swizzles crash Oclgrind 21.10.

// Sixteen codes of at most 16 bits become eight of twice the width.
FUNCTION void join_pairs(SHARED_POINTER const int* codes, int bits, SHARED_POINTER int* pairs) {
    ulong8 apart = as_ulong8(vload16(0, codes));
    vstore8(convert_int8(apart | apart >> (32 - bits)), 0, pairs);
}

FUNCTION void split_pairs(SHARED_POINTER const int* pairs, int bits, SHARED_POINTER int* codes) {
    ulong8 joined = convert_ulong8(as_uint8(vload8(0, pairs)));
    vstore16(as_int16(joined | joined << (32 - bits)) & ((1 << bits) - 1), 0, codes);
}

// The upper 24 bits of the 32 words of eight blocks of philox.inc, which PoCL does not vectorize.
// Words are held in 64 bits, as their products need, and their upper halves are never cleared.
FUNCTION void draw_eight_blocks(u64 seed, uint block, uint tensor, uint step, uint purpose,
                                SHARED_POINTER int* draws) {
    const u64 lower = 0xFFFFFFFFu;
    ulong8 a = (u64)block + (ulong8)(0, 1, 2, 3, 4, 5, 6, 7), b = tensor, c = step, d = purpose;
    u64 low_key = seed, high_key = seed >> 32;
#pragma unroll
    for (int turn = 0; turn < 10; turn++) {
        ulong8 first = (a & lower) * 0xD2511F53u, second = (c & lower) * 0xCD9E8D57u;
        a = second >> 32 ^ (b ^ low_key), b = second;
        c = first >> 32 ^ (d ^ high_key), d = first;
        low_key += 0x9E3779B9u, high_key += 0xBB67AE85u;
    }
    int ab[16], cd[16];
    vstore16(as_int16(as_uint16((a & lower) | b << 32) >> 8), 0, ab);
    vstore16(as_int16(as_uint16((c & lower) | d << 32) >> 8), 0, cd);
#pragma unroll
    for (int i = 0; i < 16; i += 2) {
        draws[2 * i] = ab[i], draws[2 * i + 1] = ab[i + 1];
        draws[2 * i + 2] = cd[i], draws[2 * i + 3] = cd[i + 1];
    }
}
#endif
