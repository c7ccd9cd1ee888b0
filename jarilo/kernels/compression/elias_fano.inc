// `count` ascending positions as one string of bits, after Elias and Fano.
//
//     | low_bits of position 0 | ... of position count - 1 | marks                          |
//                                                            a one at (position >> low_bits) + i
//
// The groups share out the string's words, so no two lanes write to the same one.

FUNCTION int mark_of(int i, GLOBAL const int* positions, int count, int low_bits) {
    return count * low_bits + (positions[i] >> low_bits) + i;
}

FUNCTION int first_marked_from(int bit, GLOBAL const int* positions, int count, int low_bits) {
    int first = 0, end = count;
    while (first < end) {
        int middle = (first + end) / 2;
        if (mark_of(middle, positions, count, low_bits) < bit) first = middle + 1;
        else end = middle;
    }
    return first;
}

// This group is number `group` of the `groups` that work on the string.
FUNCTION void pack_share(GLOBAL const int* positions, int count, int low_bits,
                         GLOBAL uint* string, int words, int group, int groups) {
    int next = -1, share = CEIL_DIV(words, groups);
    FOR_LANES(w, group * share, min((group + 1) * share, words), 1) {
        int begin = 32 * w, end = begin + 32;
        uint word = 0;
        if (begin < count * low_bits) {
            for (int i = begin / low_bits; i < count && i * low_bits < end; i++) {
                u64 low = positions[i] & ((1 << low_bits) - 1);
                word |= (uint)(low << (i * low_bits - begin + 32) >> 32);
            }
        }
        // A lone lane walks the words in order, and so searches only once.
        if (LANES > 1 || next < 0) next = first_marked_from(begin, positions, count, low_bits);
        for (; next < count && mark_of(next, positions, count, low_bits) < end; next++) {
            word |= 1u << (mark_of(next, positions, count, low_bits) - begin);
        }
        string[w] = word;
    }
}

FUNCTION uint marks_in(int w, GLOBAL const uint* string, int marks_start) {
    return string[w] & ~0u << max(marks_start - 32 * w, 0);
}

// Whatever the string holds, this writes only to `count` positions, and only values below `size`.
FUNCTION void unpack_share(GLOBAL const uint* string, int words, int count, int low_bits,
                           int size, GLOBAL int* positions, int group, int groups,
                           SHARED_POINTER uint* scratch) {
    int marks_start = count * low_bits, first = marks_start / 32;
    int share = CEIL_DIV(words - first, groups);
    int begin = min(first + group * share, words), end = min(begin + share, words);

    uint before = 0;
    FOR_LANES(w, first, begin, 1) before += count_ones(marks_in(w, string, marks_start));
    before = group_total(before, scratch);

    for (int tile = begin; tile < end; tile += LANES) {
        int w = tile + LANE;
        uint marks = w < end ? marks_in(w, string, marks_start) : 0, in_tile;
        int i = before + group_scan(count_ones(marks), &in_tile, scratch);
        before += in_tile;
        for (; marks != 0 && i < count; marks &= marks - 1, i++) {
            int bit = i * low_bits;
            u64 pair = (u64)string[min((bit >> 5) + 1, words - 1)] << 32 | string[bit >> 5];
            u64 high = 32 * w + lowest_one(marks) - marks_start - i;
            u64 position = high << low_bits | (pair >> (bit & 31) & ((1 << low_bits) - 1));
            positions[i] = position < (u64)size ? (int)position : size - 1;
        }
    }
}

KERNEL void pack_positions(GLOBAL const int* positions, int count, int low_bits,
                           GLOBAL uint* string, int words) {
    pack_share(positions, count, low_bits, string, words, GROUP, GROUPS);
}

KERNEL void unpack_positions(GLOBAL const uint* string, int words, int count, int low_bits,
                             int size, GLOBAL int* positions) {
    SHARED uint scratch[LANES];
    unpack_share(string, words, count, low_bits, size, positions, GROUP, GROUPS, scratch);
}
