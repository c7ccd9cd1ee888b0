// How OpenCL spells the words for bits: those of a real, their count, and integer atomics.
#if sizeof_dtype == 8
typedef u64 real_bits;
#define bits_of(x) as_ulong(x)
#define real_of(bits) as_double(bits)
#else
typedef uint real_bits;
#define bits_of(x) as_uint(x)
#define real_of(bits) as_float(bits)
#endif

#define count_ones(word) ((int)popcount(word))
#define shared_add(to, value) atomic_add(to, value)
#define global_add(to, value) atomic_add(to, value)
#define global_or(to, value) atomic_or(to, value)
#define shared_or(to, value) atomic_or(to, value)
