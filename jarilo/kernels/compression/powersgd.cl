// PowerSGD's steps, which jarilo/compression/stage_parts/power_step.py has for numpy under similar
// names.
//
// Layout: `left` has each matrix's P as rank x rows values, or a dense tensor's own values, and
// `right` each R as rank x columns. `sent` has a matrix's part of `left`, and then of `right`.
// Work: a group takes a Tile of a matrix or a Column of a factor. Each of the two products reads
// the matrix once from memory, and again from the cache for each further AT_ONCE columns.
//
// Defines: NOISE (see power_step.py), PURPOSE (of the random stream), HALF (0, for lengths.inc).
#include "dialect.cl"
#include "bits.cl"
#include "stored.cl"
#include "codec.inc"
#include "lengths.inc"
#include "philox.inc"
#include "targets.inc"

#define AT_ONCE 4
#define FOR_AT_ONCE(j) _Pragma("unroll") for (int j = 0; j < AT_ONCE; j++)

// FOR_CHUNK, for teams of `team` neighbouring lanes that each walk a row.
#if VECTOR == 1
#define FOR_TEAM(i, count, length, team) \
    for (int i = LANE & ((team) - 1), count = 1; i < (length); i += (team))
#else
#define FOR_TEAM(i, count, length, team) FOR_CHUNK(i, count, length)
#endif

#if sizeof_dtype == 8
#define EPSILON DBL_EPSILON
#else
#define EPSILON FLT_EPSILON
#endif

// The last three are where it starts in those arrays. A dense tensor has one row, and rank 0.
typedef struct { int rows, columns, rank, slab, left, right, sums; } Matrix;
typedef struct { int segment, first_row, end_row, first_column, end_column; } Tile;
typedef struct { int segment, index; } Column;

FUNCTION real damping(int count) { return REAL(0.5) / sqrt((real)count); }

// In these, a lane touches only the values that FOR_CHUNK gives it, so none waits for another's.

FUNCTION void scale_into(GLOBAL real* to, GLOBAL const real* from, int length, real factor) {
    FOR_CHUNK(i, count, length) store(load(from + i, count) * factor, to + i, count);
}

FUNCTION real inner(GLOBAL const real* a, GLOBAL const real* b, int length,
                    SHARED_POINTER real* scratch) {
    realv sum = ZERO;
    FOR_CHUNK(i, count, length) sum += load(a + i, count) * load(b + i, count);
    return group_sum(vector_sum(sum), scratch);
}

// Copies the values, scaled to a peak near 1, and returns their Length.
FUNCTION Length normalize_into(GLOBAL real* to, GLOBAL const real* from, int length,
                               SHARED_POINTER real* scratch) {
    realv peak = ZERO;
    FOR_CHUNK(i, count, length) {
        realv size = fabs(load(from + i, count));
        peak = size > peak ? size : peak;
    }
    Length whole = {unit_scale(group_max(vector_max(peak), scratch)), 0};
    scale_into(to, from, length, whole.scale);
    whole.root = sqrt(inner(to, to, length, scratch));
    return whole;
}

KERNEL void guess_right(GLOBAL const Matrix* matrices, GLOBAL const Column* columns,
                        GLOBAL const uint* message, uint first_block, GLOBAL const real* kept,
                        GLOBAL real* right) {
    SHARED real scratch[LANES];
    Column own = columns[GROUP];
    Matrix m = matrices[own.segment];
    int start = own.index * m.columns;
    right += m.right + start;
    real root = normalize_into(right, kept + m.right + start, m.columns, scratch).root;
    FOR_LANES(i, 0, root > 0 && root <= LARGEST ? 0 : m.columns, 1) {
        uint words[4];
        philox(seed_of(message), first_block + start + i, own.segment, message[STEP_WORD], PURPOSE,
               words);
        right[i] = (int)(words[0] >> 8) * (REAL(1.0) / (1 << 23)) - 1;
    }
    root = sqrt(inner(right, right, m.columns, scratch));
    scale_into(right, right, m.columns, root > 0 ? damping(m.columns) / root : 0);
}

// P = M R, for tiles of whole rows. A row has a team of as many lanes as it keeps busy.
KERNEL void times_right(GLOBAL const Matrix* matrices, GLOBAL const Tile* tiles,
                        GLOBAL const real* x, GLOBAL const int* places, GLOBAL const real* right,
                        GLOBAL real* left) {
    SHARED real scratch[AT_ONCE * LANES];
    Tile own = tiles[GROUP];
    Matrix m = matrices[own.segment];
    x += places[own.segment], left += m.left, right += m.right;
    int width = own.end_column - own.first_column, team = 1;
    if (m.rank == 0) scale_into(left + own.first_column, x + own.first_column, width, 1);
    while (team < LANES && 8 * team < m.columns) team *= 2;
    int member = LANE & (team - 1);
    for (int first = own.first_row; first < own.end_row; first += LANES / team) {
        int row = first + LANE / team, length = row < own.end_row ? m.columns : 0;
        for (int k = 0; k < m.rank; k += AT_ONCE) {
            realv sums[AT_ONCE];
            FOR_AT_ONCE(j) sums[j] = ZERO;
            FOR_TEAM(i, count, length, team) {
                realv values = load(x + row * m.columns + i, count);
                FOR_AT_ONCE(j) {
                    GLOBAL const real* column = right + min(k + j, m.rank - 1) * m.columns;
                    sums[j] += values * load(column + i, count);
                }
            }
            FOR_AT_ONCE(j) scratch[j * LANES + LANE] = vector_sum(sums[j]);
            for (int reach = LANES / 2; reach > 0; reach /= 2) {
                BARRIER();
                if (reach < team && member < reach)
                    FOR_AT_ONCE(j) scratch[j * LANES + LANE] += scratch[j * LANES + LANE + reach];
            }
            FOR_AT_ONCE(j) {
                if (member == 0 && length && k + j < m.rank)
                    left[(k + j) * m.rows + row] = scratch[j * LANES + LANE];
            }
            BARRIER();
        }
    }
}

// A group for each matrix: Gram-Schmidt, twice over. A column that earlier ones span becomes zero.
KERNEL void orthonormalize(GLOBAL const Matrix* matrices, GLOBAL real* left) {
    SHARED real scratch[LANES];
    Matrix m = matrices[GROUP];
    for (int k = 0; k < m.rank; k++) {
        GLOBAL real* column = left + m.left + k * m.rows;
        real before = normalize_into(column, column, m.rows, scratch).root;
        for (int turn = 0; turn < 2 * k; turn++) {
            GLOBAL const real* earlier = left + m.left + turn % k * m.rows;
            real share = inner(earlier, column, m.rows, scratch);
            FOR_CHUNK(i, count, m.rows) {
                realv rest = load(column + i, count) - share * load(earlier + i, count);
                store(rest, column + i, count);
            }
        }
        real after = sqrt(inner(column, column, m.rows, scratch));
        scale_into(column, column, m.rows, after > NOISE * EPSILON * before ? 1 / after : 0);
    }
}

// A slab's share of R = M^T P, damped. A dense tensor goes on from `left` to `sent` here.
KERNEL void times_left(GLOBAL const Matrix* matrices, GLOBAL const Tile* tiles,
                       GLOBAL const real* x, GLOBAL const int* places, GLOBAL const real* left,
                       GLOBAL real* sums, GLOBAL real* sent) {
    Tile own = tiles[GROUP];
    Matrix m = matrices[own.segment];
    int width = own.end_column - own.first_column;
    x += places[own.segment] + own.first_column, left += m.left;
    sums += m.sums + own.first_row / m.slab * m.rank * m.columns;
    if (m.rank == 0)
        scale_into(sent + m.left + m.right + own.first_column, left + own.first_column, width, 1);
    real damped = damping(m.rows);
    int height = LANES == 1 ? 8 : m.slab;  // A CPU's prefetcher follows only so many rows.
    for (int first = own.first_row; first < own.end_row; first += height) {
        for (int k = 0; k < m.rank; k += AT_ONCE) {
            FOR_CHUNK(i, count, width) {
                realv shares[AT_ONCE];
                FOR_AT_ONCE(j) shares[j] = ZERO;
                for (int row = first; row < min(first + height, own.end_row); row++) {
                    realv values = load(x + row * m.columns + i, count) * damped;
                    FOR_AT_ONCE(j)
                        shares[j] += values * left[min(k + j, m.rank - 1) * m.rows + row];
                }
                FOR_AT_ONCE(j) {
                    if (k + j >= m.rank) continue;
                    GLOBAL real* sum = sums + (k + j) * m.columns + own.first_column + i;
                    if (first > own.first_row) shares[j] += load(sum, count);
                    store(shares[j], sum, count);
                }
            }
        }
    }
}

KERNEL void add_slabs(GLOBAL const Matrix* matrices, GLOBAL const Column* columns,
                      GLOBAL const real* sums, GLOBAL real* right) {
    Column own = columns[GROUP];
    Matrix m = matrices[own.segment];
    sums += m.sums + own.index * m.columns, right += m.right + own.index * m.columns;
    FOR_CHUNK(i, count, m.columns) {
        realv sum = ZERO;
        for (int slab = 0; slab * m.slab < m.rows; slab++)
            sum += load(sums + slab * m.rank * m.columns + i, count);
        store(sum, right + i, count);
    }
}

// Undoes the damping, and gives a column of P and that of R the same mean square.
KERNEL void balance(GLOBAL const Matrix* matrices, GLOBAL const Column* columns,
                    GLOBAL const real* left, GLOBAL const real* right, GLOBAL real* sent) {
    SHARED real scratch[LANES];
    Column own = columns[GROUP];
    Matrix m = matrices[own.segment];
    GLOBAL real* p = sent + m.left + m.right + own.index * m.rows;
    GLOBAL real* r = sent + m.left + m.right + m.rank * m.rows + own.index * m.columns;
    Length whole = normalize_into(r, right + m.right + own.index * m.columns, m.columns, scratch);
    real gain = sqrt(whole.root * (2 * m.rows / sqrt((real)m.columns))), root = sqrt(whole.scale);
    scale_into(p, left + m.left + own.index * m.rows, m.rows, gain / root);
    scale_into(r, r, m.columns, gain != 0 ? 1 / damping(m.rows) / gain / root : 0);
}

KERNEL void keep_right(GLOBAL const Matrix* matrices, GLOBAL const Column* columns,
                       GLOBAL const uint* message, GLOBAL const real* right, GLOBAL real* kept) {
    Column own = columns[GROUP];
    Matrix m = matrices[own.segment];
    int start = m.right + own.index * m.columns;
    scale_into(kept + start, right + start, is_void(message) ? 0 : m.columns, 1);
}

// Adds P R^T, or a dense tensor's values, to the targets.
KERNEL void multiply_factors(GLOBAL const Matrix* matrices, GLOBAL const Tile* tiles,
                             GLOBAL const uint* message, GLOBAL const real* sent, GLOBAL real* one,
                             GLOBAL const int* one_places, real one_weight, GLOBAL real* other,
                             GLOBAL const int* other_places, real other_weight, int target_count,
                             int replaces) {
    Tile own = tiles[GROUP];
    Matrix m = matrices[own.segment];
    Targets targets = TARGETS_AT(own.segment, own.first_column);
    GLOBAL const real* p = sent + m.left + m.right;
    int width = own.end_column - own.first_column, team = 1;
    if (m.rank == 0) {
        FOR_CHUNK(i, count, width) add_to(targets, i, load(p + own.first_column + i, count), count);
        return;
    }
    GLOBAL const real* r = p + m.rank * m.rows;
    while (team < LANES && team < width) team *= 2;
    for (int row = own.first_row + LANE / team; row < own.end_row; row += LANES / team) {
        // The factors are balanced, so where P is small, no sum of products overflows.
        real headroom = 1;
        for (int k = 0; k < m.rank; k++)
            if (fabs(p[k * m.rows + row]) > REAL(1e9)) headroom = 1 << 20;
        real unit = 1 / headroom, firsts[AT_ONCE];
        FOR_AT_ONCE(j) firsts[j] = j < m.rank ? p[j * m.rows + row] * unit : 0;
        FOR_TEAM(i, count, width, team) {
            realv sum = ZERO;
            FOR_AT_ONCE(j) sum += firsts[j] * load(r + min(j, m.rank - 1) * width + i, count);
            for (int k = AT_ONCE; k < m.rank; k++)
                sum += p[k * m.rows + row] * unit * load(r + k * width + i, count);
            add_to(targets, row * width + i, saturated(sum, headroom), count);
        }
    }
}
