// Top-k: an exact selection in every segment at once, with one pass over the dense values.
//
//     guess_floor      by segment  from a sample, a magnitude that a few more than k values reach
//     list_candidates  by chunk    the dense pass: lists the values that reach the floor, in order
//     begin_search     by segment  decides from which chunk on the lists can be trusted
//     count_digits     by chunk    } a radix search among the candidates for the k-th largest
//     choose_digit     by segment  } magnitude, once for each byte of a real
//     tally            by chunk    counts the candidates above that threshold, and at it
//     emit             by chunk    writes those above it, and the first of those at it
//
// For a small k on a CPU, search_at_once takes the place of begin_search to tally.
//
// Where a list overflows or is not trusted, every value of its chunk is a candidate. So the guess
// decides the time only, and never the result. NaN and infinity rank first, and so are picked.
//
// With one lane, each chunk has its own histogram of digits, since cores would fight over a common
// one. With more, the chunks of a segment add to one, since a single group would sum theirs slowly.
//
// Defines: MAX_SAMPLES; LIST_RATIO, the values of a chunk for each entry that its list can hold.
#include "dialect.cl"
#include "bits.cl"
#include "codec.inc"
#include "digits.inc"
#include "elias_fano.inc"
#include "hits.inc"
#include "sparse.inc"

#define ABOVE_ZERO ((real_bits)1)  // the bits of the lowest floor: zeros are never listed

typedef struct { int samples, rank; } Sampling;
// The digits of the threshold that are known, and how many of the values that share them to keep.
// Lists are trusted from the position `trusted_from` on.
typedef struct { u64 threshold; int wanted, trusted_from; } Search;
typedef struct { uint above, ties; } Tally;

KERNEL void guess_floor(GLOBAL const real* values, GLOBAL const Segment* segments,
                        GLOBAL const Run* runs, int run_count, GLOBAL const Sampling* samplings,
                        GLOBAL real* floors) {
    SHARED uint keys[MAX_SAMPLES];  // their first four bytes
    SHARED uint bins[BINS];
    SHARED uint scratch[LANES];
    Segment segment = segments[GROUP];
    int samples = samplings[GROUP].samples, wanted = samplings[GROUP].rank;
    u64 stride = ((u64)segment.length << 16) / max(samples, 1);  // with 16 bits of fraction
    FOR_LANES(i, 0, samples, 1) {
        // One from each stride, at a scrambled offset: even steps could fall in one column.
        int position = segment.position + (int)(((u64)i << 16 | scramble(i) >> 16) * stride >> 32);
        keys[i] = (uint)(key_of(values[place_of(position, runs, run_count)]) >> (KEY_BITS - 32));
    }
    uint known = 0;
    for (int shift = 24; shift > 0; shift -= 8) {
        FOR_LANES(bin, 0, BINS, 1) bins[bin] = 0;
        SYNC();
        FOR_LANES(i, 0, samples, 1) {
            if ((keys[i] ^ known) >> shift < BINS) COUNT(bins[keys[i] >> shift & (BINS - 1)]);
        }
        SYNC();
        known |= (uint)find_bin(bins, &wanted, scratch) << shift;
    }
    real_bits floor_bits = (real_bits)known << (KEY_BITS - 32) >> 1;
    if (LANE == 0) floors[GROUP] = real_of(floor_bits ? floor_bits : ABOVE_ZERO);
}

KERNEL void list_candidates(GLOBAL const real* RESTRICT values, GLOBAL const Chunk* chunks,
                            GLOBAL const real* floors, GLOBAL real* RESTRICT listed,
                            GLOBAL int* RESTRICT offsets, GLOBAL int* found) {
    SHARED uint scratch[LANES];
    Chunk chunk = chunks[GROUP];
    int list = chunk.position / LIST_RATIO;
    int total = list_hits(values + chunk.place, chunk.length, floors[chunk.segment], listed + list,
                          offsets + list, scratch);
    if (LANE == 0) found[GROUP] = total;
}

FUNCTION Search first_search(Segment segment, int k, real least, GLOBAL const int* found,
                             SHARED_POINTER uint* scratch) {
    uint total = 0;
    FOR_LANES(c, segment.first_chunk, segment.end_chunk, 1) total += found[c];
    total = group_total(total, scratch);
    // If only zeros are missing from the lists, the first k values hold all that are picked.
    int untrusted = bits_of(least) == ABOVE_ZERO ? k : segment.length;
    Search search = {0, k, segment.position + ((int)total < k ? untrusted : 0)};
    return search;
}

KERNEL void begin_search(GLOBAL const Segment* segments, GLOBAL const Segment* pick_segments,
                         GLOBAL const real* floors, GLOBAL const int* found,
                         GLOBAL Search* searches, GLOBAL uint* histograms) {
    SHARED uint scratch[LANES];
#if LANES > 1
    FOR_LANES(bin, 0, BINS, 1) histograms[GROUP * BINS + bin] = 0;
#endif
    int k = pick_segments[GROUP].length;
    Search search = first_search(segments[GROUP], k, floors[GROUP], found, scratch);
    if (LANE == 0) searches[GROUP] = search;
}

// Declares chunk `c` as `chunk`, and its `count` `candidates` in the `search` of its segment.
#define OPEN_CANDIDATES(c)                                                              \
    Chunk chunk = chunks[c];                                                            \
    bool is_listed =                                                                    \
        chunk.position >= search.trusted_from && found[c] <= chunk.length / LIST_RATIO; \
    int count = is_listed ? found[c] : chunk.length;                                    \
    real_bits threshold = (real_bits)search.threshold;                                  \
    GLOBAL const real* candidates =                                                     \
        is_listed ? listed + chunk.position / LIST_RATIO : values + chunk.place

KERNEL void count_digits(GLOBAL const real* values, GLOBAL const Chunk* chunks,
                         GLOBAL const real* listed, GLOBAL const int* found,
                         GLOBAL const Search* searches, int shift, GLOBAL uint* histograms) {
    SHARED uint bins[BINS];
    Search search = searches[chunks[GROUP].segment];
    OPEN_CANDIDATES(GROUP);
    FOR_LANES(bin, 0, BINS, 1) bins[bin] = 0;
    SYNC();
    count_all(candidates, count, threshold, shift, bins);
    SYNC();
    FOR_LANES(bin, 0, BINS, 1) {
#if LANES == 1
        histograms[GROUP * BINS + bin] = bins[bin];
#else
        if (bins[bin] != 0) global_add(&histograms[chunk.segment * BINS + bin], bins[bin]);
#endif
    }
}

KERNEL void choose_digit(GLOBAL const Segment* segments, GLOBAL uint* histograms, int shift,
                         GLOBAL Search* searches) {
    SHARED uint bins[BINS];
    SHARED uint scratch[LANES];
    SHARED int wanted;  // Only the lane that writes the search may read it.
    if (LANE == 0) wanted = searches[GROUP].wanted;
#if LANES == 1
    Segment segment = segments[GROUP];
    FOR_LANES(bin, 0, BINS, 1) bins[bin] = 0;
    for (int c = segment.first_chunk; c < segment.end_chunk; c++) {
        FOR_LANES(bin, 0, BINS, 1) bins[bin] += histograms[c * BINS + bin];
    }
#else
    FOR_LANES(bin, 0, BINS, 1) {
        bins[bin] = histograms[GROUP * BINS + bin];
        histograms[GROUP * BINS + bin] = 0;  // for the next digit
    }
#endif
    SYNC();
    int rank = wanted, digit = find_bin(bins, &rank, scratch);
    if (LANE == 0) {
        searches[GROUP].threshold |= (u64)digit << shift;
        searches[GROUP].wanted = rank;
    }
}

FUNCTION void write_tally(GLOBAL const real* values, int count, real_bits threshold,
                          GLOBAL Tally* to, SHARED_POINTER uint* scratch) {
    uint above = 0, ties = 0;
    FOR_LANES(i, 0, count, 1) {
        above += key_of(values[i]) > threshold;
        ties += key_of(values[i]) == threshold;
    }
    above = group_total(above, scratch);
    ties = group_total(ties, scratch);
    if (LANE == 0) to->above = above, to->ties = ties;
}

KERNEL void tally(GLOBAL const real* values, GLOBAL const Chunk* chunks, GLOBAL const real* listed,
                  GLOBAL const int* found, GLOBAL const Search* searches, GLOBAL Tally* tallies) {
    SHARED uint scratch[LANES];
    Search search = searches[chunks[GROUP].segment];
    OPEN_CANDIDATES(GROUP);
    write_tally(candidates, count, threshold, tallies + GROUP, scratch);
}

#if LANES == 1
// All from begin_search to tally. Where lists are short, launches cost a CPU more than the work.
KERNEL void search_at_once(GLOBAL const real* values, GLOBAL const Chunk* chunks,
                           GLOBAL const real* listed, GLOBAL const int* found,
                           GLOBAL Search* searches, GLOBAL const Segment* segments,
                           GLOBAL const Segment* pick_segments, GLOBAL const real* floors,
                           GLOBAL Tally* tallies) {
    SHARED uint bins[BINS];
    SHARED uint scratch[LANES];
    Segment own = segments[GROUP];
    Search search = first_search(own, pick_segments[GROUP].length, floors[GROUP], found, scratch);
    for (int shift = KEY_BITS - 8; shift >= 0; shift -= 8) {
        for (int bin = 0; bin < BINS; bin++) bins[bin] = 0;
        for (int c = own.first_chunk; c < own.end_chunk; c++) {
            OPEN_CANDIDATES(c);
            count_all(candidates, count, threshold, shift, bins);
        }
        search.threshold |= (u64)find_bin(bins, &search.wanted, scratch) << shift;
    }
    for (int c = own.first_chunk; c < own.end_chunk; c++) {
        OPEN_CANDIDATES(c);
        write_tally(candidates, count, threshold, tallies + c, scratch);
    }
    searches[GROUP] = search;
}
#endif

KERNEL void emit(GLOBAL const real* values, GLOBAL const Chunk* chunks, GLOBAL const real* listed,
                 GLOBAL const int* found, GLOBAL const Search* searches, GLOBAL const int* offsets,
                 GLOBAL const Tally* tallies, GLOBAL const Segment* segments,
                 GLOBAL const Segment* pick_segments, GLOBAL int* RESTRICT positions,
                 GLOBAL real* RESTRICT picked) {
    SHARED uint scratch[LANES];
    Search search = searches[chunks[GROUP].segment];
    OPEN_CANDIDATES(GROUP);
    offsets += chunk.position / LIST_RATIO;
    int first_pick = pick_segments[chunk.segment].position;

    uint above = 0, ties = 0;  // among the segment's earlier candidates
    FOR_LANES(c, segments[chunk.segment].first_chunk, GROUP, 1) {
        above += tallies[c].above;
        ties += tallies[c].ties;
    }
    above = group_total(above, scratch);
    ties = group_total(ties, scratch);

#if LANES == 1
    // Without a branch: each candidate is written, and stays only if the next goes after it.
    int pick = first_pick + above + min((int)ties, search.wanted);
    int end = first_pick + above + tallies[GROUP].above +
              min((int)(ties + tallies[GROUP].ties), search.wanted);
    for (int i = 0; pick < end; i++) {
        real_bits key = key_of(candidates[i]);
        positions[pick] = chunk.position + (is_listed ? offsets[i] : i);
        picked[pick] = candidates[i];
        pick += (key > threshold) | ((key == threshold) & ((int)ties < search.wanted));
        ties += key == threshold;
    }
#else
    for (int tile = 0; tile < count; tile += LANES) {
        int i = tile + LANE;
        real value = candidates[min(i, count - 1)];
        uint is_above = i < count && key_of(value) > threshold;
        uint is_tie = i < count && key_of(value) == threshold;
        // One scan serves both counts, each in half of a word.
        uint in_tile, before = group_scan(is_above | is_tie << 16, &in_tile, scratch);
        int earlier_ties = ties + (before >> 16);
        if (is_above | (is_tie & (earlier_ties < search.wanted))) {
            int pick = first_pick + above + (before & 0xFFFF) + min(earlier_ties, search.wanted);
            positions[pick] = chunk.position + (is_listed ? offsets[i] : i);
            picked[pick] = value;
        }
        above += in_tile & 0xFFFF;
        ties += in_tile >> 16;
    }
#endif
}
