// Winograd's F(2x2, 3x3) for CPUs, after Lavin and Gray (2016): what its two kernels share.
//
// A tile is 2 by 2 windows of 3 by 3 with a stride of one, so it covers 4 by 4 pixels. Transformed,
// it needs one product for each of its 16 points, where the windows need 36. Tiles read their
// source where it lies, with no bordered copy.
//
// Layout: a `square` is 4 by 4 vectors, row by row; a smaller block stands in its top left corner.
// Defines: those of conv_windows.inc and product.inc; TILE_ROWS and TILE_VECTORS, the sums that
// are kept in registers.

#define POINTS 16
#define PANEL (TILE_VECTORS * VECTOR)
#define TILES_Y CEIL_DIV(WINDOWS_Y, 2)
#define TILES_X CEIL_DIV(WINDOWS_X, 2)
#define TILES (BATCH * TILES_Y * TILES_X)
// A spare cache line after each point keeps the 16 of a tile out of each other's cache sets.
#define SPARE (64 / sizeof_dtype / VECTOR)
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// Each transform maps the values v[0], v[step], ... in place. The paper's matrix follows its name.
FUNCTION void spread_pixels(realv* v, int step) {  // B^T
    const realv a = v[0], b = v[step], c = v[2 * step], d = v[3 * step];
    v[0] = a - c, v[step] = b + c, v[2 * step] = c - b, v[3 * step] = b - d;
}

FUNCTION void spread_taps(realv* v, int step) {  // G
    const realv ends = v[0] + v[2 * step], middle = v[step];
    v[3 * step] = v[2 * step], v[step] = (ends + middle) / 2, v[2 * step] = (ends - middle) / 2;
}

FUNCTION void gather_taps(realv* v, int step) {  // G^T
    const realv sum = (v[step] + v[2 * step]) / 2, difference = (v[step] - v[2 * step]) / 2;
    v[0] += sum, v[step] = difference, v[2 * step] = sum + v[3 * step];
}

FUNCTION void spread_windows(realv* v, int step) {  // A
    const realv a = v[0], b = v[step];
    v[step] = a + b, v[2 * step] = a - b, v[3 * step] = -b;
}

FUNCTION void gather_windows(realv* v, int step) {  // A^T
    v[0] += v[step] + v[2 * step], v[step] -= v[2 * step] + v[3 * step];
}

// Transforms the square's first `columns` columns, and then its first `rows` rows.
#define TRANSFORM(transform, square, columns, rows)             \
    UNROLLED(line, columns) transform((square) + line, 4);      \
    UNROLLED(line, rows) transform((square) + 4 * line, 1)

// A tile's first window.
typedef struct {
    int image, y, x;
} Corner;

FUNCTION Corner corner_of(uint tile) {
    const Corner corner = {tile / (TILES_Y * TILES_X), tile / TILES_X % TILES_Y * 2,
                           tile % TILES_X * 2};
    return corner;
}

// The index of the window that is i below and j right of a corner, or -1 if there is none.
FUNCTION int window_at(Corner corner, int i, int j) {
    if ((WINDOWS_Y % 2 && corner.y + i == WINDOWS_Y) || (WINDOWS_X % 2 && corner.x + j == WINDOWS_X))
        return -1;
    return (corner.image * WINDOWS_Y + corner.y + i) * WINDOWS_X + corner.x + j;
}

// Transforms `vectors` vectors of a tile's channels, from `first` on. Point p goes to to[p *
// pitch].
FUNCTION void transform_tile(GLOBAL const real* source, int tile, int first, int vectors, realv* to,
                             int pitch) {
    const Corner corner = corner_of(tile);
    const int top = corner.y - BORDER_TOP, left = corner.x - BORDER_LEFT;
    const i64 start = (i64)((corner.image * SOURCE_Y + top) * SOURCE_X + left) * SOURCE_CHANNELS;
#pragma unroll 1
    for (int j = 0, channel = first; j < vectors; j++, channel += VECTOR) {
        const int count = SOURCE_CHANNELS % VECTOR ? SOURCE_CHANNELS - channel : VECTOR;
        realv square[POINTS];
        UNROLLED(p, POINTS) {
            const bool inside = (uint)(top + p / 4) < SOURCE_Y && (uint)(left + p % 4) < SOURCE_X;
            const i64 at = start + channel + (p / 4 * SOURCE_X + p % 4) * SOURCE_CHANNELS;
            square[p] = inside ? load(source + at, count) : ZERO;
        }
        TRANSFORM(spread_pixels, square, 4, 4);
        UNROLLED(p, POINTS) to[p * pitch + j] = square[p];
    }
}

// For `rows` rows by one panel: tile(i) = the sum over k of a[i * row_step + k * depth_step] *
// panel(k), or that much more if `adding`. Constant arguments make each use a kernel of its own.
#define DEFINE_TILE_PRODUCT(panel_space)                                                         \
    FUNCTION void multiply_tile(const real* a, int rows, int row_step, int depth, int depth_step, \
                                panel_space const realv* panel, bool adding, realv* tile) {      \
        realv sums[TILE_ROWS * TILE_VECTORS];                                                    \
        UNROLLED(n, TILE_ROWS * TILE_VECTORS)                                                    \
            sums[n] = adding && n < rows * TILE_VECTORS ? tile[n] : ZERO;                        \
        _Pragma("unroll 4")                                                                      \
        for (int k = 0; k < depth; k++, a += depth_step, panel += TILE_VECTORS)                  \
            UNROLLED(n, TILE_ROWS * TILE_VECTORS) if (n < rows * TILE_VECTORS)                   \
                sums[n] = fma(SPLAT(a[n / TILE_VECTORS * row_step]), panel[n % TILE_VECTORS],    \
                              sums[n]);                                                          \
        UNROLLED(n, TILE_ROWS * TILE_VECTORS) if (n < rows * TILE_VECTORS) tile[n] = sums[n];    \
    }
