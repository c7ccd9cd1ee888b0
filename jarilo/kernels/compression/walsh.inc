// Random signs and the Walsh-Hadamard transform, on a page of values in local memory.
//
// Layout: `SHARED realv page[PAGE / VECTOR]`, in which value i belongs to `page[AT(i)]`.
// Work: the butterflies within a vector come first. Then each pass gives a lane 8 vectors at a
// time, for three levels in registers. The sums have numpy's order, and so its bits.
//
// All lanes must make each call together.
//
// Defines: PURPOSE (of the random stream).
#include "philox.inc"

#define PAGE 4096
#define RADIX 8
#define SIGN_WORDS (PAGE / 32)

#if VECTOR == 1
// Shuffled, so that neighbouring lanes meet different banks in the passes of stride 1 and 8.
#define AT(i) ((i) ^ ((i) >> 3 & 31))
#else
#define AT(i) ((uint)(i) / VECTOR)
#endif

// The bits of `count` signs from sign `first` on, a multiple of 128. Below 0, all signs are 1.
FUNCTION void draw_signs(SHARED_POINTER uint* signs, int count, int first, u64 seed,
                         uint first_block, uint segment, uint step) {
    uint mask = first < 0 ? 0 : UINT_MAX;
    FOR_LANES(block, 0, CEIL_DIV(count, 128), 1) {
        uint words[4];
        philox(seed, first_block + first / 128 + block, segment, step, PURPOSE, words);
#pragma unroll
        for (int i = 0; i < 4; i++) signs[4 * block + i] = words[i] & mask;
    }
    BARRIER();
}

// Those of values i and on, as 1 and -1.
FUNCTION realv signs_at(SHARED_POINTER const uint* signs, int i) {
    int lifts[VECTOR];  // Each takes one value's bit to the top, whence it fills the word.
#pragma unroll
    for (int k = 0; k < VECTOR; k++) lifts[k] = 31 - k;
    intv bits = (intv)((int)(signs[i >> 5] >> (i & 31))) << load_whole(lifts);
    return to_realv(bits >> 31 | 1);
}

FUNCTION realv butterflies_within(realv values, int block) {
#pragma unroll
    for (int stride = 1; stride < VECTOR; stride *= 2) {
        real own[VECTOR], partners[VECTOR], signs[VECTOR];
        store_whole(values, own);
#pragma unroll
        for (int i = 0; i < VECTOR; i++) {
            partners[i] = own[i ^ stride];
            signs[i] = i & stride ? -1 : 1;
        }
        if (stride < block) values = load_whole(partners) + load_whole(signs) * values;
    }
    return values;
}

// Three levels. With zeros at the end of `v`, its first 2 or 4 items get one or two.
FUNCTION void butterflies_between(realv* v) {
#pragma unroll
    for (int stride = 1; stride < RADIX; stride *= 2) {
#pragma unroll
        for (int pair = 0; pair < RADIX / 2; pair++) {
            int k = pair + (pair & -stride);
            realv sum = v[k] + v[k + stride];
            v[k + stride] = v[k] - v[k + stride];
            v[k] = sum;
        }
    }
}

// The first value of butterfly `index`, among those that join `radix` values `stride` apart.
FUNCTION int butterfly_start(int index, int stride, int radix) {
    return (index & -stride) * radix + (index & (stride - 1));
}

FUNCTION void pass_over(SHARED_POINTER realv* page, int length, int stride, int radix) {
    FOR_LANES(index, 0, length / radix, VECTOR) {
        int first = butterfly_start(index, stride, radix);
        realv v[RADIX];
#pragma unroll
        for (int k = 0; k < RADIX; k++) v[k] = k < radix ? page[AT(first + k * stride)] : ZERO;
        butterflies_between(v);
#pragma unroll
        for (int k = 0; k < RADIX; k++)
            if (k < radix) page[AT(first + k * stride)] = v[k];
    }
}

// Multiplies each `block` of the first `length` values by H, unscaled, after `butterflies_within`.
FUNCTION void finish_butterflies(SHARED_POINTER realv* page, int length, int block) {
    int stride = VECTOR;  // Full passes get theirs as a constant, `known`.
#pragma unroll
    for (int known = VECTOR; known * RADIX <= PAGE; known *= RADIX) {
        BARRIER();
        if (known * RADIX <= block) pass_over(page, length, known, RADIX), stride *= RADIX;
    }
    BARRIER();
    if (stride < block) pass_over(page, length, stride, block / stride);
    BARRIER();
}

// Loads `length` values, with zeros after the first `count`, and returns the largest magnitude.
FUNCTION real load_page(SHARED_POINTER realv* page, GLOBAL const real* from, int count, int length,
                        SHARED_POINTER real* scratch) {
    realv peak = ZERO, other = ZERO;  // Two take turns, so that neither waits for the other.
    FOR_LANES(i, 0, length, VECTOR) {
        realv values = i < count ? load(from + i, count - i) : ZERO, size = fabs(values);
        page[AT(i)] = values;
        size = size > peak ? size : peak;
        peak = other, other = size;
    }
    return group_max(vector_max(other > peak ? other : peak), scratch);
}
