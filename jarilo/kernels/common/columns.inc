// Walking down the columns of a matrix, and two sums for each column.
//
// Layout: (rows, COLUMNS) matrices. The chunks' sums are (chunks, 2, COLUMNS).
// Work: a group takes one chunk of rows and one strip of columns. Its lanes form a grid
// LANES_ACROSS wide, and each has LANE_VECTORS vectors of a row. A launch of STRIPS groups takes
// all rows as one chunk, which is how the chunks' sums are added up.
// Defines: COLUMNS, LANES_ACROSS, LANE_VECTORS, which is 1 if there are several lanes.
#define LANES_DOWN (LANES / LANES_ACROSS)
#define STRIP (LANES_ACROSS * LANE_VECTORS * VECTOR)
#define STRIPS CEIL_DIV(COLUMNS, STRIP)
#define CHUNK (GROUP / STRIPS)
#define CHUNKS (GROUPS / STRIPS)
#define IS_TOP_LANE (LANE < LANES_ACROSS)

// The lane's vector `j` starts at `column`, and has `count` values or more.
#define FOR_COLUMNS(j, column, count)                                                   \
    _Pragma("unroll") for (int j = 0; j < LANE_VECTORS; j++)                            \
        for (int column = GROUP % STRIPS * STRIP +                                      \
                          (j * LANES_ACROSS + LANE % LANES_ACROSS) * VECTOR,            \
                 count = COLUMNS % STRIP ? COLUMNS - column : VECTOR, j##_once = count > 0; \
             j##_once; j##_once = 0)

FUNCTION int chunk_start(int chunk, int chunks, int rows) {
    return min(chunk * CEIL_DIV(rows, chunks), rows);
}

// The lane's rows of the group's chunk.
#define FOR_ROWS(row, rows)                                                  \
    for (int row = chunk_start(CHUNK, CHUNKS, rows) + LANE / LANES_ACROSS,   \
             row##_end = chunk_start(CHUNK + 1, CHUNKS, rows);               \
         row < row##_end; row += LANES_DOWN)

typedef struct {
    realv first[LANE_VECTORS], second[LANE_VECTORS];
} Sums;

FUNCTION void clear_sums(Sums* sums) {
    for (int j = 0; j < LANE_VECTORS; j++) sums->first[j] = sums->second[j] = ZERO;
}

// Gives each top lane the sums of those below it too. `scratch` has 2 * LANES values.
FUNCTION void gather_sums(Sums* sums, SHARED_POINTER real* scratch) {
#if LANES_DOWN > 1
    for (int reach = LANES / 2; reach >= LANES_ACROSS; reach /= 2) {
        if (LANE >= reach && LANE < 2 * reach) {
            scratch[LANE] = sums->first[0];
            scratch[LANES + LANE] = sums->second[0];
        }
        BARRIER();
        if (LANE < reach) {
            sums->first[0] += scratch[LANE + reach];
            sums->second[0] += scratch[LANES + LANE + reach];
        }
    }
#endif
}

FUNCTION void store_sums(Sums* sums, SHARED_POINTER real* scratch, GLOBAL real* first,
                         GLOBAL real* second) {
    gather_sums(sums, scratch);
    if (IS_TOP_LANE) FOR_COLUMNS(j, column, count) {
        store(sums->first[j], first + column, count);
        store(sums->second[j], second + column, count);
    }
}

FUNCTION void store_chunk(Sums* sums, SHARED_POINTER real* scratch, GLOBAL real* chunk_sums) {
    GLOBAL real* own = chunk_sums + 2 * CHUNK * COLUMNS;
    store_sums(sums, scratch, own, own + COLUMNS);
}

KERNEL void add_chunks(GLOBAL const real* chunk_sums, GLOBAL real* first, GLOBAL real* second,
                       int chunks) {
    SHARED real scratch[2 * LANES];
    Sums sums;
    clear_sums(&sums);
    FOR_ROWS(chunk, chunks) FOR_COLUMNS(j, column, count) {
        sums.first[j] += load(chunk_sums + 2 * chunk * COLUMNS + column, count);
        sums.second[j] += load(chunk_sums + (2 * chunk + 1) * COLUMNS + column, count);
    }
    store_sums(&sums, scratch, first, second);
}
