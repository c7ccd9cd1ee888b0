// The Winograd shape of product.inc for the weight gradient, whose depth runs over the windows.
//
// Work: a group is one lane. It takes one slice of GROUP_TILES tiles, GROUP_VECTORS vectors of the
// image's channels and GROUP_PANELS panels of kernels. Block by block, it transforms the image and
// the code, and adds their products up for each point. At the end it transforms those sums to the
// nine taps, and leaves them for `add_slices`.
// Defines: those of winograd.cl and those above; BLOCK_TILES.
#include "winograd.cl"

#define GROUP_CHANNELS (GROUP_VECTORS * VECTOR)
#define CHANNEL_CUTS CEIL_DIV(SOURCE_CHANNELS, GROUP_CHANNELS)
#define KERNEL_CUTS CEIL_DIV(COLUMNS, GROUP_PANELS * PANEL)
#define WHOLE_ROWS (GROUP_CHANNELS / TILE_ROWS * TILE_ROWS)
#define PIXELS_PITCH (BLOCK_TILES * GROUP_VECTORS + SPARE)
#define CODES_PITCH (BLOCK_TILES * TILE_VECTORS + SPARE)
#define SUMS_PITCH (GROUP_CHANNELS * TILE_VECTORS + SPARE)

DEFINE_TILE_PRODUCT(__private)

FUNCTION void transform_code(GLOBAL const real* b, int tile, int left, realv* to) {
    const Corner corner = corner_of(tile);
#pragma unroll 1
    for (int j = 0, column = left; j < TILE_VECTORS; j++, column += VECTOR) {
        const int count = COLUMNS % PANEL ? COLUMNS - column : VECTOR;
        realv square[POINTS];
        UNROLLED(n, 4) {
            const int window = window_at(corner, n / 2, n % 2);
            square[n / 2 * 4 + n % 2] =
                window < 0 || count <= 0 ? ZERO : load(b + b_index(window, column), count);
        }
        TRANSFORM(spread_windows, square, 2, 4);
        UNROLLED(p, POINTS) to[p * CODES_PITCH + j] = square[p];
    }
}

KERNEL void multiply(GLOBAL const real* a, GLOBAL const real* b, GLOBAL real* partial,
                     GLOBAL const real* bias, GLOBAL const int* hits, GLOBAL const real* addend,
                     GLOBAL const real* gate, GLOBAL real* out, real alpha, real beta) {
    const int top = GROUP % CHANNEL_CUTS * GROUP_CHANNELS;
    const int left = GROUP / CHANNEL_CUTS % KERNEL_CUTS * GROUP_PANELS * PANEL;
    const int slice = GROUP / (CHANNEL_CUTS * KERNEL_CUTS);
    const int panels = min(GROUP_PANELS, CEIL_DIV(COLUMNS - left, PANEL));
    const int vectors = min(GROUP_VECTORS, CEIL_DIV(SOURCE_CHANNELS - top, VECTOR));
    const int end = min((slice + 1) * GROUP_TILES, TILES);
    realv pixels[POINTS * PIXELS_PITCH], codes[POINTS * CODES_PITCH];
    realv sums[GROUP_PANELS][POINTS * SUMS_PITCH];
    for (int panel = 0; panel < panels; panel++)
        for (int i = 0; i < POINTS * SUMS_PITCH; i++) sums[panel][i] = ZERO;
    // Channels past the last are multiplied too, so they must be numbers.
    for (int i = 0; vectors < GROUP_VECTORS && i < POINTS * PIXELS_PITCH; i++) pixels[i] = ZERO;

    for (int first = slice * GROUP_TILES; first < end; first += BLOCK_TILES) {
        const int tiles = min(BLOCK_TILES, end - first);
        for (int t = 0; t < tiles; t++)
            transform_tile(a, first + t, top, vectors, pixels + t * GROUP_VECTORS, PIXELS_PITCH);
        for (int panel = 0; panel < panels; panel++) {
            for (int t = 0; t < tiles; t++)
                transform_code(b, first + t, left + panel * PANEL, codes + t * TILE_VECTORS);
#pragma unroll 1
            for (int p = 0; p < POINTS; p++) {
                const real* channels = (const real*)(pixels + p * PIXELS_PITCH);
                realv* to = sums[panel] + p * SUMS_PITCH;
#pragma unroll 1
                for (int row = 0; row < WHOLE_ROWS; row += TILE_ROWS)
                    multiply_tile(channels + row, TILE_ROWS, 1, tiles, GROUP_CHANNELS,
                                  codes + p * CODES_PITCH, true, to + row * TILE_VECTORS);
                multiply_tile(channels + WHOLE_ROWS, GROUP_CHANNELS - WHOLE_ROWS, 1, tiles,
                              GROUP_CHANNELS, codes + p * CODES_PITCH, true,
                              to + WHOLE_ROWS * TILE_VECTORS);
            }
        }
    }

    for (int row = 0; row < min(GROUP_CHANNELS, SOURCE_CHANNELS - top); row++) {
#pragma unroll 1
        for (int j = 0; j < panels * TILE_VECTORS && left + j * VECTOR < COLUMNS; j++) {
            const realv* from = sums[j / TILE_VECTORS] + row * TILE_VECTORS + j % TILE_VECTORS;
            realv square[POINTS];
            UNROLLED(p, POINTS) square[p] = from[p * SUMS_PITCH];
            TRANSFORM(gather_taps, square, 4, 3);
            UNROLLED(tap, 9) {
                const int entry = tap * SOURCE_CHANNELS + top + row;
                store_whole(square[tap / 3 * 4 + tap % 3],
                            partial + (slice * ROWS + entry) * PITCH + left + j * VECTOR);
            }
        }
    }
}
