// The CPU shape of product.inc.
//
// Work: a group is one lane. It takes one slice of the depth, one band of rows and one span of
// column panels. For each block of its slice, it copies that part of b into a private array, which
// stays in cache. Then, for each tile of TILE_ROWS rows by one panel of TILE_VECTORS vectors, it
// keeps the sums in registers and broadcasts values of a straight from where they lie.
//
// Defines: TILE_ROWS, TILE_VECTORS, BAND_ROWS, SPAN_PANELS, BLOCK_DEPTH (whole runs of the depth).

#define PANEL (TILE_VECTORS * VECTOR)
#define SPANS CEIL_DIV(COLUMNS, SPAN_PANELS * PANEL)
#define BANDS CEIL_DIV(ROWS, BAND_ROWS)
// If so, one pointer and constant offsets serve a whole tile.
#define EVEN_ROWS (ROW_RUN == ROWS || ROW_RUN % TILE_ROWS == 0)
// Where step k of the span's j-th vector lies in the private copy of b.
#define PACKED(k, j) \
    (packed + ((j) / TILE_VECTORS * BLOCK_DEPTH + (k)) * TILE_VECTORS + (j) % TILE_VECTORS)

// Copies VECTOR steps of the depth for one vector of columns, from a b whose depth is contiguous.
FUNCTION void copy_transposed(GLOBAL const real* b, int k, int column, realv* to) {
#if VECTOR > 1
    realv square[VECTOR], next[VECTOR];
#pragma unroll
    for (int i = 0; i < VECTOR; i++) square[i] = load_whole(b + b_index(k, column + i));
    // Dealing the values out to two hands, log2(VECTOR) times, transposes the square.
#pragma unroll
    for (int turn = 1; turn < VECTOR; turn *= 2) {
#pragma unroll
        for (int i = 0; i < VECTOR / 2; i++) {
            next[i] = (realv)(square[2 * i].even, square[2 * i + 1].even);
            next[i + VECTOR / 2] = (realv)(square[2 * i].odd, square[2 * i + 1].odd);
        }
#pragma unroll
        for (int i = 0; i < VECTOR; i++) square[i] = next[i];
    }
#pragma unroll
    for (int i = 0; i < VECTOR; i++) to[i * TILE_VECTORS] = square[i];
#endif
}

// Copies `depth` steps of `vectors` vectors of columns, panel by panel.
FUNCTION void copy_block(GLOBAL const real* b, int first, int depth, int left, int vectors,
                         realv* packed) {
#if B_ALONG_DEPTH
    for (int j = 0; j < vectors; j++) {
        const int column = left + j * VECTOR;
        int k = 0;
#pragma unroll 1
        for (; VECTOR > 1 && column + VECTOR <= COLUMNS && k + VECTOR <= depth; k += VECTOR)
            copy_transposed(b, first + k, column, PACKED(k, j));
#pragma unroll 1
        for (; k < depth; k++) *PACKED(k, j) = b_vector(b, first + k, column);
    }
#else
#pragma unroll 1
    for (int k = 0; k < depth; k++)
        for (int j = 0; j < vectors; j++) *PACKED(k, j) = b_vector(b, first + k, left + j * VECTOR);
#endif
}

FUNCTION void multiply_tile(GLOBAL const real* a, int top, int first, int depth, const realv* panel,
                            realv* tile) {
    GLOBAL const real* rows[TILE_ROWS];
    realv sums[TILE_ROWS][TILE_VECTORS];
#pragma unroll
    for (int i = 0; i < TILE_ROWS; i++) {
        rows[i] = EVEN_ROWS ? a + a_row(top) + i * ROW_STEP : a + a_row(top + i);
#pragma unroll
        for (int j = 0; j < TILE_VECTORS; j++) sums[i][j] = ZERO;
    }
    for (int k = 0; k < depth; k += DEPTH_RUN) {
        const i64 run = a_depth(first + k);
#pragma unroll 4
        for (i64 step = 0; step < DEPTH_RUN; step++, panel += TILE_VECTORS) {
#pragma unroll
            for (int i = 0; i < TILE_ROWS; i++) {
                const realv value = SPLAT(rows[i][run + step * DEPTH_STEP]);
#pragma unroll
                for (int j = 0; j < TILE_VECTORS; j++) sums[i][j] = fma(value, panel[j], sums[i][j]);
            }
        }
    }
#pragma unroll
    for (int i = 0; i < TILE_ROWS * TILE_VECTORS; i++)
        tile[i] = sums[i / TILE_VECTORS][i % TILE_VECTORS];
}

KERNEL void multiply(GLOBAL const real* a, GLOBAL const real* b, GLOBAL real* partial,
                     GLOBAL const real* bias, GLOBAL const int* hits, GLOBAL const real* addend,
                     GLOBAL const real* gate, GLOBAL real* out, real alpha, real beta) {
    const int part = GROUP % PARTS, group = GROUP / PARTS;
    SELECT_OPERANDS(part);
    SELECT_RESULTS(part);
    const int left = group % SPANS * SPAN_PANELS * PANEL;
    const int band = group / SPANS % BANDS * BAND_ROWS;
    const int slice = group / (SPANS * BANDS);
    const int panels = min(SPAN_PANELS, CEIL_DIV(COLUMNS - left, PANEL));
    const int slice_end = min((slice + 1) * SLICE_DEPTH, DEPTH);
    realv packed[SPAN_PANELS * BLOCK_DEPTH * TILE_VECTORS];
    realv tile[TILE_ROWS * TILE_VECTORS];

    for (int first = slice * SLICE_DEPTH; first < slice_end; first += BLOCK_DEPTH) {
        const int depth = DEPTH % BLOCK_DEPTH ? min(BLOCK_DEPTH, DEPTH - first) : BLOCK_DEPTH;
        copy_block(b, first, depth, left, panels * TILE_VECTORS, packed);

        for (int row = band; row < min(band + BAND_ROWS, ROWS); row += TILE_ROWS) {
            // The last tile backs up to stay inside, and stores only the rows that are new.
            const int top = min(row, ROWS - TILE_ROWS);
            for (int panel = 0; panel < panels; panel++) {
                multiply_tile(a, top, first, depth, PACKED(0, panel * TILE_VECTORS), tile);
                for (int i = row - top; i < TILE_ROWS; i++) {
#pragma unroll
                    for (int j = 0; j < TILE_VECTORS; j++) {
                        const int column = left + panel * PANEL + j * VECTOR;
                        if (COLUMNS % PANEL && column >= COLUMNS) continue;
                        const realv sums = tile[i * TILE_VECTORS + j];
#if PARTIAL
                        GLOBAL real* to = partial + (slice * ROWS + top + i) * PITCH + column;
                        store_whole(first == slice * SLICE_DEPTH ? sums : load_whole(to) + sums, to);
#else
                        emit(sums, top + i, column, OUTPUT);
#endif
                    }
                }
            }
        }
    }
}
