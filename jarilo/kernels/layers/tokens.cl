// Leaving the padding out of a minibatch of ids.
//
// Layout: `padded` is (rows, longest), with -1 for padding. The results are those of Sequences.
// Work: a lane takes a row. Defines: none.
#include "dialect.cl"

KERNEL void count_tokens(GLOBAL const int* padded, GLOBAL int* lengths, int rows, int longest,
                         GLOBAL const int* valid_rows) {
    FOR_SHARE(row, rows, 1) {
        int length = 0;
        for (int i = 0; i < longest; i++) length += padded[row * longest + i] >= 0;
        lengths[row] = row < *valid_rows ? length : 0;
    }
}

KERNEL void pack(GLOBAL const int* padded, GLOBAL const int* lengths, int rows, int longest,
                 GLOBAL const int* first, GLOBAL int* ids, GLOBAL int* count, GLOBAL int* starts,
                 GLOBAL int* positions, GLOBAL int* places) {
    FOR_SHARE(row, rows, 1) {
        int start = 0;
        for (int earlier = 0; earlier < row; earlier++) start += lengths[earlier];
        starts[row] = start;
        if (row == rows - 1) *count = starts[rows] = start + lengths[row];
        for (int place = row * longest, position = 0; position < lengths[row]; place++) {
            if (padded[place] < 0) continue;
            ids[start + position] = padded[place];
            positions[start + position] = *first + position;
            places[start + position++] = place;
        }
    }
}
