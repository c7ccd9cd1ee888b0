// What the kernels of all codec stages share: a message's header, the tables of Segments
// (jarilo/compression/slots/segments.py), and sums of integers over a group.
//
// A value's `position` counts the values before it in all segments. Its `place` is its index in
// the buffer, which may have gaps between tensors.

// The words of the header, as in jarilo/compression/wire/message.py.
enum { FORMAT_WORD, CHECKSUM_WORD, LENGTH_WORD, SEED_WORD = 5, STEP_WORD = 7, SENDER_WORD };
#define VOID_FLAG (2u << 16)
#define SHRUNK_FLAG (8u << 16)
#define HEADROOM REAL(1048576.0)

#if sizeof_dtype == 8
#define REAL_MAX DBL_MAX
#else
#define REAL_MAX FLT_MAX
#endif

FUNCTION bool is_void(GLOBAL const uint* message) {
    return (message[FORMAT_WORD] & VOID_FLAG) != 0;
}

// What a stage that `shrinks` has to divide its input by: 1, unless `watch_peak` met a huge value.
FUNCTION real shrunk_by(GLOBAL const uint* message, int shrinks) {
    return shrinks && (message[FORMAT_WORD] & SHRUNK_FLAG) ? HEADROOM : 1;
}

FUNCTION void watch_peak(GLOBAL uint* message, real peak) {
    if (peak > REAL_MAX / HEADROOM && peak <= REAL_MAX)
        global_or(&message[FORMAT_WORD], SHRUNK_FLAG);
}

// The keys of `Params.shared` and `Params.own` (jarilo/compression/params.py).
FUNCTION u64 seed_of(GLOBAL const uint* message) {
    return (u64)message[SEED_WORD + 1] << 32 | message[SEED_WORD];
}

FUNCTION u64 own_seed_of(GLOBAL const uint* message) {
    return seed_of(message) + message[SENDER_WORD] * ((u64)0xD1342543u << 32 | 0xDE82EF95u);
}

typedef struct { int position, length, first_chunk, end_chunk; } Segment;
typedef struct { int position, length, place, segment; } Chunk;
typedef struct { int position, place; } Run;  // values with no gap between them

FUNCTION int place_of(int position, GLOBAL const Run* runs, int run_count) {
    int first = 0;
    while (run_count > 1) {
        int half_count = run_count / 2;
        first += runs[first + half_count].position <= position ? half_count : 0;
        run_count -= half_count;
    }
    return runs[first].place + (position - runs[first].position);
}

// The finalizer of Appleby's MurmurHash3: a permutation of the words that looks random.
FUNCTION uint scramble(uint word) {
    word = (word ^ word >> 16) * 0x85EBCA6Bu;
    word = (word ^ word >> 13) * 0xC2B2AE35u;
    return word ^ word >> 16;
}

FUNCTION int lowest_one(uint word) { return count_ones(~word & (word - 1)); }

// The sum of `value` over the lanes before this one. `total` receives that over all lanes.
// Every lane must call it, with the same LANES values of `scratch`.
FUNCTION uint group_scan(uint value, uint* total, SHARED_POINTER uint* scratch) {
#if LANES == 1
    *total = value;
    return 0;
#else
    uint sum = value;
    for (int reach = 1; reach < LANES; reach *= 2) {
        scratch[LANE] = sum;
        BARRIER();
        sum += LANE >= reach ? scratch[LANE - reach] : 0;
        BARRIER();
    }
    scratch[LANE] = sum;
    BARRIER();
    *total = scratch[LANES - 1];
    BARRIER();
    return sum - value;
#endif
}

FUNCTION uint group_total(uint value, SHARED_POINTER uint* scratch) {
    uint total;
    group_scan(value, &total, scratch);
    return total;
}

// A product of finite values may have overflowed. NaN stays NaN.
FUNCTION realv within_range(realv x) {
    return x > REAL_MAX ? SPLAT(REAL_MAX) : x < -REAL_MAX ? SPLAT(-REAL_MAX) : x;
}

// Near the largest magnitude, and with an inverse: in this unit, no square leaves the range.
// Every lane must call it.
FUNCTION real unit_of(GLOBAL const real* values, int length, SHARED_POINTER real* scratch) {
#if sizeof_dtype == 8
    const real largest = 1e300;
#else
    const real largest = 1e37f;
#endif
    realv peak = SPLAT(1 / largest);
    FOR_LANES(i, 0, length, VECTOR) {
        realv magnitude = fabs(load(values + i, length - i));
        peak = magnitude > peak ? magnitude : peak;
    }
    return fmin(group_max(vector_max(peak), scratch), largest);
}
