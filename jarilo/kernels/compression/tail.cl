// The tail of a message whose length varies (jarilo/compression/planning/tail.py). Its pieces are
// the segments, and a kernel that takes `chunks` has a group for each.
//
// Defines: none of its own.
#include "dialect.cl"
#include "bits.cl"
#include "codec.inc"

#define BLOCK 64

KERNEL void blank(GLOBAL uint* words, GLOBAL const Chunk* chunks) {
    Chunk chunk = chunks[GROUP];
    FOR_LANES(i, 0, chunk.length, 1) words[chunk.place + i] = 0;
}

// The position after the chunk's last word that is not zero, or 0 if all are.
KERNEL void find_ends(GLOBAL const uint* words, GLOBAL const Chunk* chunks, GLOBAL int* ends) {
    SHARED int found[LANES];
    Chunk chunk = chunks[GROUP];
    int end = chunk.length;
#if LANES == 1
    for (; end >= BLOCK; end -= BLOCK) {
        uint any = 0;
        for (int i = 0; i < BLOCK; i++) any |= words[chunk.place + end - BLOCK + i];
        if (any) break;
    }
#endif
    for (end -= LANE; end > 0 && words[chunk.place + end - 1] == 0;) end -= LANES;
    found[LANE] = end;
    BARRIER();
    if (LANE == 0) {
        for (int lane = 1; lane < LANES; lane++) end = max(end, found[lane]);
        ends[GROUP] = end > 0 ? chunk.position + end : 0;
    }
}

// One group. `sent` is (messages, bytes, payload bits).
KERNEL void count_pieces(GLOBAL const uint* message, GLOBAL const Segment* pieces, int count,
                         GLOBAL const i64* piece_bits, GLOBAL const int* ends,
                         GLOBAL uint* lengths, GLOBAL i64* sent) {
    SHARED uint scratch[LANES];
    uint words = 0, padding = 0;
    FOR_LANES(p, 0, count, 1) {
        int length = 0;
        for (int c = pieces[p].first_chunk; c < pieces[p].end_chunk && !is_void(message); c++) {
            length = max(length, ends[c] - pieces[p].position);
        }
        lengths[p] = length;
        words += length;
        padding += 32 * (i64)length > piece_bits[p] ? 32 * (i64)length - piece_bits[p] : 0;
    }
    words = group_total(words, scratch);
    padding = group_total(padding, scratch);
    if (LANE == 0) {
        sent[1] += 4 * (i64)words;
        sent[2] += 32 * (i64)words - padding;
    }
}
