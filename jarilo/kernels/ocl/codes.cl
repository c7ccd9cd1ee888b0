// How OpenCL spells the words of codes.inc: the bits of a realv, and the shuffles of packing.
// It follows bits.cl.
#if VECTOR == 1
typedef real_bits bitsv;
#define bitsv_of(x) bits_of(x)
#define realv_of(bits) real_of(bits)
#define to_bitsv(x) ((real_bits)(x))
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

FUNCTION intv evens_of(intv first, intv second) { return (intv)(first.even, second.even); }
FUNCTION intv odds_of(intv first, intv second) { return (intv)(first.odd, second.odd); }

// The inverse of those two.
FUNCTION void interleave(intv evens, intv odds, intv* first, intv* second) {
    intv low = 0, high = 0;
    low.even = evens.lo, low.odd = odds.lo;
    high.even = evens.hi, high.odd = odds.hi;
    *first = low, *second = high;
}
#endif
