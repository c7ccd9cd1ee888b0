// Winograd's convolution forward, and with BACKWARD, the input gradient.
//
// Layout: the source's vectors are cut into chunks of CHUNK, and the target's into spans of SPAN.
// `transform_weights` writes (span, chunk, point, source channel, target vector), which is the
// order in which `convolve` reads them.
// Work: a group takes GROUP_TILES tiles in blocks. For each chunk it transforms the block and adds
// up its products with a span, and then it transforms those sums back. So whatever the channels,
// all but the weights stays in the second-level cache. If one chunk holds all channels, a group
// takes all spans and transforms the block once. Otherwise it takes one span.
// Defines: those of winograd_tiles.cl and those above; SOURCE_VECTORS and TARGET_VECTORS, of a
// cell; those of pooled.inc, if the target is to be pooled. BLOCK is a multiple of SUM_ROWS.
#include "winograd_tiles.cl"
#ifdef POOL_X
#include "pooled.inc"
#endif

#define CHUNKS CEIL_DIV(SOURCE_VECTORS, CHUNK)
#define SPANS CEIL_DIV(TARGET_VECTORS, SPAN)
#define GROUP_SPANS (CHUNKS == 1 ? SPANS : 1)
#define RUNS CEIL_DIV(TILES, GROUP_TILES)
#define DEPTH (CHUNK * VECTOR)
#define PIXELS_PITCH PITCH(BLOCK * CHUNK)
#define WEIGHTS_PITCH PITCH(DEPTH * SPAN)
#define SUMS_PITCH PITCH(BLOCK * SPAN)
#define WEIGHTS_OF(span, chunk) (transformed + (i64)((span) * CHUNKS + (chunk)) * POINTS * WEIGHTS_PITCH)

DEFINE_PRODUCT(GLOBAL)

// The weights that lead to a vector of the target's channels. Past the last, it is repeated.
FUNCTION realv weights_to(GLOBAL const real* weights, int channel) {
    const int last = TARGET_GRID.channels - 1;
    const bool whole = TARGET_GRID.channels % VECTOR == 0 || channel + VECTOR - 1 <= last;
    if (TARGET_STEP == 1 && whole) return load_whole(weights + channel);
    real each[VECTOR];
    UNROLLED(i, VECTOR) each[i] = weights[(whole ? channel + i : min(channel + i, last)) * TARGET_STEP];
    return load_whole(each);
}

KERNEL void transform_weights(GLOBAL const real* weights, GLOBAL realv* transformed) {
    FOR_SHARE(item, SPANS * SOURCE_VECTORS, 1) {
        const int span = item / SOURCE_VECTORS, from = item % SOURCE_VECTORS;
        const int first = channel_of(SOURCE_GRID, from, true);
        const int repeated = channel_of(SOURCE_GRID, from, false) - first;  // These count once.
        GLOBAL realv* part = WEIGHTS_OF(span, from / CHUNK) + from % CHUNK * VECTOR * SPAN;
        ROLLED(lane, VECTOR, 1) ROLLED(v, SPAN, 1) {
            const int to = min(span * SPAN + v, TARGET_VECTORS - 1);
            GLOBAL const real* taps = weights + (first + lane) * SOURCE_STEP;
            realv square[POINTS];
            ROLLED(i, TAPS_Y, 1) {
                UNROLLED(j, TAPS_X) {
                    const int at = BACKWARD ? tap_index(TARGET_GRID, to, TAPS_Y - 1 - i, TAPS_X - 1 - j)
                                            : tap_index(SOURCE_GRID, from, i, j);
                    square[i * SIDE + j] = at < 0 || lane < repeated
                                               ? ZERO
                                               : weights_to(taps + at, channel_of(TARGET_GRID, to, false));
                }
                evaluate(square + i * SIDE, 1, TAPS_X);
            }
            UNROLLED(j, SIDE) {
                realv line[SIDE];
                UNROLLED(i, TAPS_Y) line[i] = square[i * SIDE + j];
                evaluate(line, 1, TAPS_Y);
                UNROLLED(i, SIDE)
                    part[(i * SIDE + j) * WEIGHTS_PITCH + lane * SPAN + v] = line[i] * correction(i, j);
            }
        }
    }
}

// One point's products for a register tile's rows. It fetches their share of the weights `ahead`.
FUNCTION void multiply_span(const realv* pixels, int depth, GLOBAL const realv* weights, int vectors,
                            GLOBAL const realv* ahead, bool adding, realv* sums) {
    ROLLED(v, vectors, SUM_VECTORS) {
        UNROLLED(line, STREAMED ? LINES(CEIL_DIV(DEPTH * SUM_VECTORS * SUM_ROWS, BLOCK)) : 0)
            FETCH(ahead + v * DEPTH * SUM_ROWS / BLOCK + line * LINE_VECTORS);
        multiply_rows((const real*)pixels, SUM_ROWS, DEPTH, depth, 1, weights + v, adding, sums + v);
    }
}

// Transforms one vector of a tile's sums back, and finishes its first `count` channels.
FUNCTION void write_vector(const realv* sums, Corner corner, int count, GLOBAL uchar* winners,
                           OUTPUT_PARAMETERS) {
    realv square[POINTS], line[SIDE];
    ROLLED(j, SIDE, 1) {
        UNROLLED(i, SIDE) line[i] = sums[(i * SIDE + j) * SUMS_PITCH];
        gather(line, 1, TILE_Y);
        UNROLLED(i, TILE_Y) square[i * SIDE + j] = line[i];
    }
#ifdef POOL_X
    ROLLED(i, TILE_Y, 2) {
        realv rows[2 * SIDE];
        UNROLLED(n, 2 * SIDE) rows[n] = square[i * SIDE + n];
        UNROLLED(n, 2) gather(rows + n * SIDE, 1, TILE_X);
        UNROLLED(j, TILE_X / 2)
            finish_window(rows + 2 * j, SIDE, corner.image, (corner.y + i) >> 1, (corner.x >> 1) + j,
                          corner.channel, winners, OUTPUT);
    }
#else
    ROLLED(i, TILE_Y, 1) if (has_row(TARGET_GRID, corner, i)) {
        UNROLLED(j, SIDE) line[j] = square[i * SIDE + j];
        gather(line, 1, TILE_X);
        UNROLLED(j, TILE_X) if (has_column(TARGET_GRID, corner, j))
            finish(line[j], corner.at + cell_offset(TARGET_GRID, i, j), corner.channel, count, OUTPUT);
    }
#endif
}

FUNCTION void write_target(const realv* sums, int tile, int tiles, int first, int vectors,
                           GLOBAL uchar* winners, OUTPUT_PARAMETERS) {
    const int ragged = TARGET_GRID.channels % VECTOR;
    ROLLED(t, tiles, 1) ROLLED(v, vectors, 1) {
        const Corner corner = corner_of(TARGET_GRID, tile + t, first + v, false);
        if (ragged && corner.channel + ragged == TARGET_GRID.channels)
            write_vector(sums + t * SPAN + v, corner, ragged, winners, OUTPUT);
        else
            write_vector(sums + t * SPAN + v, corner, VECTOR, winners, OUTPUT);
    }
}

// Fetches what `finish` will touch, for a register tile's rows.
FUNCTION void fetch_target(const int* lines, uint p, OUTPUT_PARAMETERS) {
#ifndef POOL_X
    if (!IN_TILE(p)) return;
    FETCH_CELL(out, TARGET_GRID, lines, SUM_ROWS * LINES(SPAN), p);
    if (USE_ADDEND) FETCH_CELL(addend, TARGET_GRID, lines, SUM_ROWS * LINES(SPAN), p);
    if (GATED) FETCH_CELL(gate, TARGET_GRID, lines, SUM_ROWS * LINES(SPAN), p);
#endif
}

KERNEL void convolve(GLOBAL const real* source, GLOBAL const realv* transformed, GLOBAL uchar* winners,
                     GLOBAL const real* bias, GLOBAL const int* hits, GLOBAL const real* addend,
                     GLOBAL const real* gate, GLOBAL real* out, real alpha, real beta) {
    realv pixels[POINTS * PIXELS_PITCH] ALIGNED, sums[POINTS * SUMS_PITCH] ALIGNED;
    int source_lines[BLOCK * LINES(CHUNK)], target_lines[BLOCK * LINES(SPAN)];
    // PoCL gives one thread the first groups in bulk, so those with fewer points come first.
    const int first_span = GROUP / RUNS, start = (ACROSS ? RUNS - 1 - GROUP % RUNS : GROUP % RUNS) * GROUP_TILES;
    const int end = min(start + GROUP_TILES, TILES);
    // Rows past the last tile are multiplied too, so they must be numbers.
    for (int i = 0; end - start < BLOCK && i < POINTS * PIXELS_PITCH; i++) pixels[i] = ZERO;

    for (int tile = start; tile < end; tile += BLOCK) ROLLED(turn, GROUP_SPANS, 1) {
        const int tiles = min(BLOCK, end - tile), span = first_span + turn;
        const int vectors = PART(span, SPAN, TARGET_VECTORS);
        const u64 needed = needed_points(tile, tiles, span * SPAN, vectors);
        list_lines(TARGET_GRID, tile, span * SPAN, LINES(SPAN), target_lines);
        ROLLED(chunk, CHUNKS, 1) {
            const int deep = PART(chunk, CHUNK, SOURCE_VECTORS), next = (chunk + 1) % CHUNKS;
            const bool fetches_source = turn == GROUP_SPANS - 1;
            if (turn == 0) read_source(source, tile, tiles, chunk * CHUNK, deep, pixels, CHUNK, PIXELS_PITCH);
            if (fetches_source)
                list_lines(SOURCE_GRID, next ? tile : tile + BLOCK, next * CHUNK, LINES(CHUNK), source_lines);
            ROLLED(p, POINTS, 1) {
                GLOBAL const realv* weights = WEIGHTS_OF(span, chunk) + p * WEIGHTS_PITCH;
                GLOBAL const realv* ahead = weights + (needed >> (p + 1) & 1 ? 1 : 2) * WEIGHTS_PITCH;
                realv* to = sums + p * SUMS_PITCH;
                if (!(needed >> p & 1)) {
                    for (int i = 0; chunk == 0 && i < BLOCK * SPAN; i++) to[i] = ZERO;
                    continue;
                }
                ROLLED(t, tiles, SUM_ROWS) {
                    if (fetches_source)
                        FETCH_CELL(source, SOURCE_GRID, source_lines + t * LINES(CHUNK), SUM_ROWS * LINES(CHUNK), p);
                    if (next == 0) fetch_target(target_lines + t * LINES(SPAN), p, OUTPUT);
                    multiply_span(pixels + p * PIXELS_PITCH + t * CHUNK, deep * VECTOR, weights, vectors,
                                  ahead + t * DEPTH * SPAN / BLOCK, chunk > 0, to + t * SPAN);
                }
            }
        }
        write_target(sums, tile, tiles, span * SPAN, vectors, winners, OUTPUT);
    }
}
