// Hides tokens for a masked language model, as Masking.apply does.
//
// Layout: `ids` and `labels` are (rows, longest), with -1 for padding and for no label. `special`
// is in order. `position` is the minibatch's; without it, the draws go by a hash of the tokens.
// Work: a lane takes a row. Defines: none.
#include "dialect.cl"
#include "philox.inc"

FUNCTION int is_ordinary(int id, GLOBAL const int* special, int specials) {
    int is = id >= 0;
    for (int i = 0; i < specials; i++) is &= id != special[i];
    return is;
}

// From 0 to count - 1.
FUNCTION int below(uint word, int count) { return (int)((u64)word * (uint)count >> 32); }

KERNEL void mask_tokens(GLOBAL int* ids, GLOBAL int* labels, int rows, int longest,
                        GLOBAL const int* special, int specials, int n_ids, int mask_id,
                        int millionths, uint purpose, u64 seed, GLOBAL const int* position) {
    FOR_SHARE(row, rows, 1) {
        const int start = row * longest, end = start + longest;
        int left = 0;
        uint hash = 0x811C9DC5u;
        for (int at = start; at < end; at++) {
            left += is_ordinary(ids[at], special, specials);
            if (ids[at] >= 0) hash = (hash ^ (uint)ids[at]) * 0x01000193u;
        }
        const uint key = position ? (uint)(position[1] + row) : hash;
        const uint step = position ? (uint)position[0] : 0u;
        int wanted = max((int)(((i64)millionths * left + 500000) / 1000000), 1);

        for (int at = start, number = 0; at < end; at++) {
            labels[at] = -1;
            if (!is_ordinary(ids[at], special, specials)) continue;
            uint words[4];
            philox(seed, number++, key, step, purpose, words);
            if (below(words[0], left--) >= wanted) continue;
            wanted--;
            labels[at] = ids[at];
            int other = below(words[2], n_ids - specials);
            for (int i = 0; i < specials; i++) other += other >= special[i];
            const int tenths = below(words[1], 10);
            if (tenths < 9) ids[at] = tenths < 8 ? mask_id : other;
        }
    }
}
