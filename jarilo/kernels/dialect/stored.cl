// `stored`: the type that tensors have in memory, where that may be narrower than `real`.
// Conversions to and from float16 are part of OpenCL 1.2; only arithmetic needs an extension.
//
// Defines: HALF (tensors are float16, and `real` is float).
#if !HALF
typedef real stored;
#define load_stored load

#elif VECTOR == 1
typedef ushort stored;
#define load_stored(from, count) vload_half(0, (GLOBAL const half*)(from))
#define store_stored(value, to, count) vstore_half_rte(value, 0, (GLOBAL half*)(to))

FUNCTION real as_stored(real value) {
    stored rounded = 0;
    vstore_half_rte(value, 0, (half*)&rounded);
    return vload_half(0, (const half*)&rounded);
}

#else
typedef ushort stored;
#define load_halves(from) JOIN(vload_half, VECTOR)(0, from)
#define store_halves(value, to) JOIN(JOIN(vstore_half, VECTOR), _rte)(value, 0, to)

// PoCL 3.1 crashes on a vector of halves that is not aligned, so conversions go through this.
typedef union {
    realv alignment;
    stored values[VECTOR];
} Halves;

FUNCTION realv load_stored(GLOBAL const stored* from, int count) {
    Halves part;
    if (count >= VECTOR)
        for (int i = 0; i < VECTOR; i++) part.values[i] = from[i];
    else
        for (int i = 0; i < VECTOR; i++) part.values[i] = i < count ? from[i] : 0;
    return load_halves((const half*)part.values);
}

FUNCTION void store_stored(realv value, GLOBAL stored* to, int count) {
    Halves part;
    store_halves(value, (half*)part.values);
    if (count >= VECTOR)
        for (int i = 0; i < VECTOR; i++) to[i] = part.values[i];
    else
        for (int i = 0; i < count; i++) to[i] = part.values[i];
}

FUNCTION realv as_stored(realv value) {
    Halves part;
    store_halves(value, (half*)part.values);
    return load_halves((const half*)part.values);
}
#endif
