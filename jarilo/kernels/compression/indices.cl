// split_small, and the stages for its indices, which count from the start of their segment.
//
// Every kernel has a group for each chunk. What is kept of a segment lies at its start, and the
// segment's groups share out the words of its packed indices.
//
// Defines: none of its own.
#include "dialect.cl"
#include "bits.cl"
#include "codec.inc"
#include "elias_fano.inc"

#define HEAD 2  // words before the packed indices: their count, and the last one plus 1

// The sum of `sums` over the segment's chunks before this group's.
FUNCTION uint sum_before(Segment segment, GLOBAL const uint* sums, SHARED_POINTER uint* scratch) {
    uint sum = 0;
    FOR_LANES(c, segment.first_chunk, GROUP, 1) sum += sums[c];
    return group_total(sum, scratch);
}

// This also zeroes `counts`, since an empty segment has no group to write its own.
KERNEL void count_large(GLOBAL const real* values, GLOBAL const Chunk* chunks, real threshold,
                        GLOBAL uint* found, GLOBAL int* counts, int segment_count) {
    SHARED uint scratch[LANES];
    Chunk chunk = chunks[GROUP];
    FOR_SHARE(s, segment_count, 1) counts[s] = 0;
    uint count = 0;
    FOR_LANES(i, 0, chunk.length, 1) {
        real value = values[chunk.place + i];
        count += (value > threshold) | (value < -threshold);
    }
    count = group_total(count, scratch);
    if (LANE == 0) found[GROUP] = count;
}

KERNEL void keep_large(GLOBAL const real* values, GLOBAL const Chunk* chunks, real threshold,
                       GLOBAL const uint* found, GLOBAL const Segment* segments,
                       GLOBAL int* indices, GLOBAL real* kept, GLOBAL int* counts) {
    SHARED uint scratch[LANES];
    Chunk chunk = chunks[GROUP];
    Segment segment = segments[chunk.segment];
    uint before = sum_before(segment, found, scratch), end = before + found[GROUP];
    if (LANE == 0 && GROUP == segment.end_chunk - 1) counts[chunk.segment] = end;
    for (int tile = 0; before < end; tile += LANES) {
        int i = tile + LANE;
        real value = i < chunk.length ? values[chunk.place + i] : 0;
        uint is_large = (value > threshold) | (value < -threshold), in_tile;
        int slot = segment.position + before + group_scan(is_large, &in_tile, scratch);
        // A lone lane may write what its next value overwrites, which saves a branch.
        if (LANES == 1 || is_large) {
            indices[slot] = chunk.position - segment.position + i;
            kept[slot] = value;
        }
        before += in_tile;
    }
}

KERNEL void add_kept(GLOBAL const uint* message, GLOBAL const int* indices,
                     GLOBAL const real* kept, GLOBAL const int* counts,
                     GLOBAL const Chunk* kept_chunks, real weight, GLOBAL real* target,
                     GLOBAL const Segment* segments, GLOBAL const Chunk* chunks) {
    if (is_void(message)) return;
    Chunk chunk = kept_chunks[GROUP];
    Segment segment = segments[chunk.segment];
    int place = chunks[segment.first_chunk].place;
    int count = min(max(counts[chunk.segment], 0), segment.length);
    FOR_LANES(i, chunk.position, min(chunk.position + chunk.length, segment.position + count), 1) {
        if ((uint)indices[i] < (uint)segment.length) target[place + indices[i]] += weight * kept[i];
    }
}

KERNEL void subtract(GLOBAL const int* values, GLOBAL const Chunk* chunks,
                     GLOBAL const Segment* segments, GLOBAL int* steps) {
    Chunk chunk = chunks[GROUP];
    int first = segments[chunk.segment].position;
    FOR_LANES(i, chunk.position, chunk.position + chunk.length, 1) {
        steps[i] = (uint)values[i] - (i > first ? (uint)values[i - 1] : 0);
    }
}

KERNEL void sum_chunks(GLOBAL const int* steps, GLOBAL const Chunk* chunks, GLOBAL uint* sums) {
    SHARED uint scratch[LANES];
    Chunk chunk = chunks[GROUP];
    uint sum = 0;
    FOR_LANES(i, 0, chunk.length, 1) sum += steps[chunk.position + i];
    sum = group_total(sum, scratch);
    if (LANE == 0) sums[GROUP] = sum;
}

KERNEL void accumulate(GLOBAL const int* steps, GLOBAL const Chunk* chunks, GLOBAL const uint* sums,
                       GLOBAL const Segment* segments, GLOBAL int* values) {
    SHARED uint scratch[LANES];
    Chunk chunk = chunks[GROUP];
    uint before = sum_before(segments[chunk.segment], sums, scratch);
    for (int tile = 0; tile < chunk.length; tile += LANES) {
        int i = tile + LANE;
        uint step = i < chunk.length ? steps[chunk.position + i] : 0, in_tile;
        uint sum = before + group_scan(step, &in_tile, scratch) + step;
        if (i < chunk.length) values[chunk.position + i] = sum;
        before += in_tile;
    }
}

FUNCTION int low_bits_for(int count, int size) {
    int bits = 0;
    while (size / count >> bits > 1) bits++;
    return bits;
}

FUNCTION int words_for(int count, int low_bits, int size) {
    return CEIL_DIV(count * (low_bits + 1) + ((size - 1) >> low_bits), 32);
}

KERNEL void pack_indices(GLOBAL const int* values, GLOBAL const Chunk* chunks,
                         GLOBAL const Segment* segments, GLOBAL uint* words,
                         GLOBAL const int* starts) {
    int s = chunks[GROUP].segment;
    Segment segment = segments[s];
    if (segment.length == 0) return;
    GLOBAL const int* indices = values + segment.position;
    int count = segment.length, size = indices[count - 1] + 1, low_bits = low_bits_for(count, size);
    if (GROUP == segment.first_chunk && LANE == 0) {
        words[starts[s]] = count;
        words[starts[s] + 1] = size;
    }
    pack_share(indices, count, low_bits, words + starts[s] + HEAD, words_for(count, low_bits, size),
               GROUP - segment.first_chunk, segment.end_chunk - segment.first_chunk);
}

KERNEL void unpack_indices(GLOBAL const uint* words, GLOBAL const int* starts, GLOBAL int* values,
                           GLOBAL const Chunk* chunks, GLOBAL const Segment* segments) {
    SHARED uint scratch[LANES];
    int s = chunks[GROUP].segment;
    Segment segment = segments[s];
    uint count = words[starts[s]], size = words[starts[s] + 1];
    bool is_sound = 0 < count && count <= size && size <= (uint)segment.length;
    if (!is_sound) count = 0;
    int low_bits = is_sound ? low_bits_for(count, size) : 0;
    unpack_share(words + starts[s] + HEAD, is_sound ? words_for(count, low_bits, size) : 0, count,
                 low_bits, size, values + segment.position, GROUP - segment.first_chunk,
                 segment.end_chunk - segment.first_chunk, scratch);
}
