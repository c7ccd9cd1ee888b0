// Histograms of one byte of the values' magnitudes, for top-k's radix search. A group's lanes share
// one in `SHARED uint bins[BINS]`. It follows codec.inc.
#define BINS 256
#define KEY_BITS (8 * sizeof_dtype)

// Keys are ordered like magnitudes.
FUNCTION real_bits key_of(real value) { return bits_of(value) << 1; }

#if LANES == 1
#define COUNT(bin) ((bin)++)
#define SYNC()
#else
#define COUNT(bin) shared_add(&(bin), 1u)
#define SYNC() BARRIER()
#endif

FUNCTION int walk_down(SHARED_POINTER const uint* bins, int bin, int* wanted) {
    while (bin > 0 && (int)bins[bin] < *wanted) *wanted -= bins[bin--];
    return bin;
}

// The bin that holds the `wanted`-th largest key, or else the lowest. `wanted` becomes that key's
// rank within it. Every lane must call it, and all get the answer.
FUNCTION int find_bin(SHARED_POINTER const uint* bins, int* wanted, SHARED_POINTER uint* scratch) {
#if LANES == 1
    return walk_down(bins, BINS - 1, wanted);
#else
    // Each lane sums a stretch of bins, and the one whose stretch holds the key walks it.
    int top = BINS - 1 - LANE * (BINS / LANES);
    uint own = 0, total;
    for (int i = 0; i < BINS / LANES; i++) own += bins[top - i];
    int rank = *wanted - (int)group_scan(own, &total, scratch);
    if ((rank > 0 || LANE == 0) && (rank <= (int)own || LANE == LANES - 1)) {
        scratch[0] = walk_down(bins, top, &rank);
        scratch[1] = rank;
    }
    BARRIER();
    int bin = scratch[0];
    *wanted = scratch[1];
    BARRIER();
    return bin;
#endif
}

// The threshold's digits from `shift` on are still zero, so this is the key's digit if the earlier
// ones agree, and otherwise at least BINS.
FUNCTION real_bits digit_of(real value, real_bits threshold, int shift) {
    return (key_of(value) ^ threshold) >> shift;
}

// A CPU compares 32 values at once. It visits only those that count, and none if they all tie.
FUNCTION void count_32(GLOBAL const real* values, real_bits threshold, int shift,
                       SHARED_POINTER uint* bins) {
    real_bits first = digit_of(values[0], threshold, shift), unlike = 0;
    uint mask = 0;
#pragma nounroll
    for (int i = 0; i < 32; i++) {
        real_bits digit = digit_of(values[i], threshold, shift);
        mask |= (uint)(digit < BINS) << i;
        unlike |= digit ^ first;
    }
    if (mask != ~0u) {
        for (; mask; mask &= mask - 1) bins[digit_of(values[lowest_one(mask)], threshold, shift)]++;
    } else if (unlike) {
        for (int i = 0; i < 32; i++) bins[digit_of(values[i], threshold, shift)]++;
    } else {
        bins[first] += 32;
    }
}

FUNCTION void count_all(GLOBAL const real* values, int count, real_bits threshold, int shift,
                        SHARED_POINTER uint* bins) {
    int whole = LANES == 1 ? count / 32 * 32 : 0;
    for (int i = 0; i < whole; i += 32) count_32(values + i, threshold, shift, bins);
    FOR_LANES(i, whole, count, 1) {
        real_bits digit = digit_of(values[i], threshold, shift);
        if (digit < BINS) COUNT(bins[digit]);
    }
}
