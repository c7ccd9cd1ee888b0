// Densely packed codes of 1 to 32 bits.
//
// Layout: code i of a segment takes `bits` bits from bit i x `bits` of its words on, lowest first.
// Work: a group passes its values through `SHARED int tile[TILE]`. A tile starts at a multiple of
// 32 values, so it fills whole words, and no two lanes or groups write the same one.
//
//     FOR_TILES(start, count, chunk.length) {
//         FOR_LANES(i, 0, count, VECTOR) store_whole(to_intv(...), tile + i);
//         write_codes(tile, count, bits, words, first + start);
//     }
//
// All lanes must make each call together. It follows the words of codes.cl or .cu.
#define TILE 1024

#define FOR_TILES(start, count, length)                                   \
    for (int start = 0, count = min((int)(length), TILE); start < (length); \
         start += TILE, count = min((int)(length) - start, TILE))

FUNCTION uint code_mask(int bits) { return 0xFFFFFFFFu >> (32 - bits); }

// Code `index`, for one lane alone. It reads no word beyond the code's own.
FUNCTION uint code_at(GLOBAL const uint* words, int index, int bits) {
    uint bit = (uint)index % 32 * bits, word = (uint)index / 32 * bits;
    u64 pair = (u64)words[word + (bit + bits - 1) / 32] << 32 | words[word + bit / 32];
    return (uint)(pair >> bit % 32) & code_mask(bits);
}

// write_codes packs the tile's first `count` codes, which are below 2^bits, as the segment's codes
// from `first` on, and spoils the tile. read_codes is its inverse: a lane may then use the codes
// that FOR_LANES(i, 0, count, VECTOR) gives it, and the others after a BARRIER.
#if VECTOR == 1

FUNCTION void write_codes(SHARED_POINTER int* tile, int count, int bits, GLOBAL uint* words,
                          int first) {
    BARRIER();
    FOR_LANES(word, 0, CEIL_DIV(count * bits, 32), 1) {
        int i = 32 * word / bits;
        uint packed = (uint)tile[i] >> (32 * word - i * bits);
        for (i++; i < count && i * bits < 32 * word + 32; i++)
            packed |= (uint)tile[i] << (i * bits - 32 * word);
        words[first / 32 * bits + word] = packed;
    }
    BARRIER();
}

FUNCTION void read_codes(SHARED_POINTER int* tile, int count, int bits, GLOBAL const uint* words,
                         int first) {
    FOR_LANES(i, 0, count, 1) tile[i] = code_at(words, first + i, bits);
}

#else

// Two neighbours are one code of twice the width, and vectors join them while that fits a word.
// Only widths that are no power of two then need scalar work, on half as many codes at most.
FUNCTION void write_codes(SHARED_POINTER int* tile, int count, int bits, GLOBAL uint* words,
                          int first) {
    int word_count = CEIL_DIV(count * bits, 32);
    words += first / 32 * bits;
    for (int i = count; i % 32; i++) tile[i] = 0;
    for (count = CEIL_DIV(count, 32) * 32; bits <= 16; bits *= 2, count /= 2)
        for (int i = 0; i < count; i += 16) join_pairs(tile + i, bits, tile + i / 2);
    if (bits < 32) {
        uint pending = 0;
        for (uint i = 0, bit = 0; i < count; i++, bit += bits) {
            u64 joined = (u64)(uint)tile[i] << bit % 32 | pending;
            tile[bit / 32] = (uint)joined;
            pending = (uint)(joined >> ((bit % 32 + bits) & 32));
        }
    }
    for (int i = 0; i < word_count; i += VECTOR)
        store_ints(load_whole(tile + i), (GLOBAL int*)words + i, word_count - i);
}

FUNCTION void read_codes(SHARED_POINTER int* tile, int count, int bits, GLOBAL const uint* words,
                         int first) {
    int joined = 1;  // codes in an item of the tile
    while (joined * bits <= 16) joined *= 2;
    int word_count = CEIL_DIV(count * bits, 32), width = joined * bits;
    words += first / 32 * bits;
    if (width == 32) {
        for (int i = 0; i < word_count; i += VECTOR)
            store_whole(load_ints((GLOBAL const int*)words + i, word_count - i), tile + i);
    } else {
        for (uint i = 0, bit = 0; i < CEIL_DIV(count, joined); i++, bit += width) {
            u64 pair = (u64)words[min(bit / 32 + 1, (uint)word_count - 1)] << 32 | words[bit / 32];
            tile[i] = (uint)(pair >> bit % 32);
        }
    }
    for (int i = CEIL_DIV(count, joined); i % 16; i++) tile[i] = 0;
    if (joined == 1)
        for (int i = 0; i < count; i++) tile[i] &= code_mask(bits);
    for (; joined > 1; joined /= 2) {
        width /= 2;
        for (int i = (count - 1) / joined / 8 * 8; i >= 0; i -= 8)
            split_pairs(tile + i, width, tile + 2 * i);
    }
}
#endif
