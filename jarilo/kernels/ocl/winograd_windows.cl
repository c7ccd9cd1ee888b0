// The Winograd shape of product.inc for the passes whose rows are windows: forward, and the input
// gradient.
//
// Layout: `transform` turns b into (PANELS, POINTS, SOURCE_CHANNELS, PANEL).
// Work: a group is one lane, and takes GROUP_TILES tiles in blocks of BLOCK_TILES. It transforms a
// block into a private array. Then, panel by panel, it multiplies each point and transforms back.
// Defines: those of winograd.cl; GROUP_TILES and BLOCK_TILES, both multiples of TILE_ROWS.
#include "winograd.cl"

#define PANELS CEIL_DIV(COLUMNS, PANEL)
#define CHANNEL_VECTORS CEIL_DIV(SOURCE_CHANNELS, VECTOR)
#define PIXELS_PITCH (BLOCK_TILES * CHANNEL_VECTORS + SPARE)
#define SUMS_PITCH (BLOCK_TILES * TILE_VECTORS + SPARE)

DEFINE_TILE_PRODUCT(GLOBAL)

KERNEL void transform(GLOBAL const real* b, GLOBAL realv* transformed) {
    FOR_SHARE(item, PANELS * SOURCE_CHANNELS * TILE_VECTORS, 1) {
        const int panel = item / (SOURCE_CHANNELS * TILE_VECTORS);
        const int place = item % (SOURCE_CHANNELS * TILE_VECTORS);
        const int column = panel * PANEL + place % TILE_VECTORS * VECTOR;
        realv square[POINTS];
#pragma unroll 1
        for (int tap = 0; tap < 9; tap++)
            square[tap / 3 * 4 + tap % 3] =
                b_vector(b, tap * SOURCE_CHANNELS + place / TILE_VECTORS, column);
        TRANSFORM(spread_taps, square, 3, 4);
        UNROLLED(p, POINTS)
            transformed[(panel * POINTS + p) * SOURCE_CHANNELS * TILE_VECTORS + place] = square[p];
    }
}

KERNEL void multiply(GLOBAL const real* a, GLOBAL const realv* transformed, GLOBAL real* partial,
                     GLOBAL const real* bias, GLOBAL const int* hits, GLOBAL const real* addend,
                     GLOBAL const real* gate, GLOBAL real* out, real alpha, real beta) {
    realv pixels[POINTS * PIXELS_PITCH], sums[POINTS * SUMS_PITCH];
    const int end = min((GROUP + 1) * GROUP_TILES, TILES);
    for (int first = GROUP * GROUP_TILES; first < end; first += BLOCK_TILES) {
        const int tiles = min(BLOCK_TILES, end - first);
        // The last tile fills the rest of a register tile, and its copies are not stored.
        for (int t = 0; t < CEIL_DIV(tiles, TILE_ROWS) * TILE_ROWS; t++)
            transform_tile(a, min(first + t, end - 1), 0, CHANNEL_VECTORS,
                           pixels + t * CHANNEL_VECTORS, PIXELS_PITCH);

        for (int panel = 0; panel < PANELS; panel++) {
#pragma unroll 1
            for (int p = 0; p < POINTS; p++) {
#pragma unroll 1
                for (int t = 0; t < tiles; t += TILE_ROWS)
                    multiply_tile((const real*)(pixels + p * PIXELS_PITCH + t * CHANNEL_VECTORS),
                                  TILE_ROWS, CHANNEL_VECTORS * VECTOR, SOURCE_CHANNELS, 1,
                                  transformed + (panel * POINTS + p) * SOURCE_CHANNELS * TILE_VECTORS,
                                  false, sums + p * SUMS_PITCH + t * TILE_VECTORS);
            }
            for (int t = 0; t < tiles; t++) {
                const Corner corner = corner_of(first + t);
#pragma unroll 1
                for (int j = 0; j < TILE_VECTORS && panel * PANEL + j * VECTOR < COLUMNS; j++) {
                    realv square[POINTS];
                    UNROLLED(p, POINTS) square[p] = sums[p * SUMS_PITCH + t * TILE_VECTORS + j];
                    TRANSFORM(gather_windows, square, 4, 2);
                    UNROLLED(n, 4) {
                        const int window = window_at(corner, n / 2, n % 2);
                        if (window >= 0)
                            emit(square[n / 2 * 4 + n % 2], window, panel * PANEL + j * VECTOR, OUTPUT);
                    }
                }
            }
        }
    }
}
