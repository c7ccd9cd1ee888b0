// How OpenCL spells the words of codes.inc: the bits of a realv and, for CPU shape, the shuffles of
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

FUNCTION intv evens_of(intv first, intv second) { return (intv)(first.even, second.even); }
FUNCTION intv odds_of(intv first, intv second) { return (intv)(first.odd, second.odd); }

// The inverse of those two.
FUNCTION void interleave(intv evens, intv odds, intv* first, intv* second) {
    intv low = 0, high = 0;
    low.even = evens.lo, low.odd = odds.lo;
    high.even = evens.hi, high.odd = odds.hi;
    *first = low, *second = high;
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
    ulong16 pairs = 0;
    pairs.even = (a & lower) | b << 32, pairs.odd = (c & lower) | d << 32;
    vstore16(as_int16(as_uint16(pairs.lo) >> 8), 0, draws);
    vstore16(as_int16(as_uint16(pairs.hi) >> 8), 1, draws);
}
#endif
