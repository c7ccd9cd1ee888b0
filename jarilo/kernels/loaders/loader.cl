// Serves one rank's share of a minibatch, and flips and shifts its images.
//
// Layout: `order`, if any, lists the shuffled training samples. `cursor` is the batch's place in it, the
// end of the pass, whether that is a training pass, and how many rows of each rank's share earlier
// minibatches have taken. `samples` is (any, width) of STORED, or with `is_streamed` only this
// minibatch's rows. `minibatch` is (rows, width), and `moves` (rows, 3): a flip, and the shifts
// down and to the right. `columns` gives for each value of an image's line its own place, and then
// its place in the mirrored line. Work: one group runs `advance`, and then the groups of a gather
// share the minibatch. Defines: STORED, the type in which the samples are kept.
#include "affinity.cl"
#include "philox.inc"

#define FETCHED 1024  // values of a sample; the processor sees by itself that more will follow

KERNEL void advance(GLOBAL int* cursor, GLOBAL const int* order, GLOBAL const int* all_labels,
                    GLOBAL int* indices, GLOBAL int* labels, GLOBAL int* valid_rows,
                    GLOBAL int* global_rows, GLOBAL int* position, GLOBAL int* moves, int rows,
                    int batch_size, int rank, int ranks, u64 seed, uint purpose, int flip,
                    int shift) {
    SHARED int from_leader[4];
    if (LANE == 0) {
        const int most = cursor[2] ? batch_size : min(batch_size, rows * ranks);
        const int count = min(most, cursor[1] - cursor[0]), done = cursor[3];
        const int first = (int)CEIL_DIV((i64)count * rank, ranks) + done;
        const int end = (int)CEIL_DIV((i64)count * (rank + 1), ranks);
        const int is_last = done + rows >= CEIL_DIV(count, ranks);
        from_leader[0] = cursor[0];
        from_leader[1] = position[0] += cursor[2] && !done;
        from_leader[2] = position[1] = first;
        from_leader[3] = *valid_rows = min(end - first, rows);
        *global_rows = count;
        cursor[0] += is_last ? count : 0;
        cursor[3] = is_last ? 0 : done + rows;
    }
    BARRIER();
    const int start = from_leader[0], step = from_leader[1], first = from_leader[2];
    const int mine = from_leader[3], training = cursor[2];
    FOR_LANES(row, 0, rows, 1) {
        const int place = start + first + row;
        const int index = row >= mine ? -1 : training && order ? order[place] : place;
        indices[row] = index;
        if (labels) labels[row] = index < 0 ? -1 : all_labels[index];
        if (moves) {
            uint words[4];
            philox(seed, first + row, 0, step, purpose, words);
            moves[3 * row] = training & flip & (int)words[0];
            moves[3 * row + 1] = training * ((int)(words[1] % (2 * shift + 1)) - shift);
            moves[3 * row + 2] = training * ((int)(words[2] % (2 * shift + 1)) - shift);
        }
    }
}

KERNEL void pick_total(GLOBAL const real* of_epoch, int steps, GLOBAL const int* position,
                       GLOBAL real* total) {
    if (LANE == 0) *total = of_epoch[(position[0] + steps - 1) % steps];
}

FUNCTION realv load_samples(GLOBAL const STORED* from, int count) {
    if (VECTOR == 1 || count >= VECTOR) return to_realv(load_whole(from));
    real each[VECTOR];
    for (int i = 0; i < VECTOR; i++) each[i] = i < count ? from[i] : 0;
    return load_whole(each);
}

KERNEL void gather(GLOBAL const STORED* samples, int is_streamed, GLOBAL const int* indices,
                   GLOBAL const real* mean, GLOBAL const real* scale, GLOBAL real* minibatch,
                   int rows, int width) {
    // The samples lie far apart, so a CPU would wait for the start of each in turn.
    if (LANES == 1 && !is_streamed) FOR_SHARE(row, rows, 1)
        for (int at = 0; at < min(width, FETCHED); at += 64 / sizeof(STORED))
            FETCH(samples + (i64)max(indices[row], 0) * width + at);
    FOR_MATRIX(row, rows, column, width) {
        const int count = width - column;
        realv values = ZERO;
        if (indices[row] >= 0) {
            const i64 sample = is_streamed ? row : indices[row];
            GLOBAL const STORED* from = samples + sample * width + column;
            values = (load_samples(from, count) - load(mean + column, count)) *
                     load(scale + column, count);
        }
        store(values, minibatch + row * width + column, count);
    }
}

// The same for images of `height` lines with `width` values each. What comes in from outside is a
// stored 0.
KERNEL void gather_moved(GLOBAL const STORED* samples, int is_streamed, GLOBAL const int* indices,
                         GLOBAL const real* mean, GLOBAL const real* scale, GLOBAL real* minibatch,
                         int rows, int width, int height, int channels, GLOBAL const int* moves,
                         GLOBAL const int* columns) {
    FOR_MATRIX(line, rows * height, column, width) {
        const int row = line / height, count = width - column;
        realv values = ZERO;
        if (indices[row] >= 0) {
            const i64 sample = is_streamed ? row : indices[row];
            const int y = line % height - moves[3 * row + 1], right = moves[3 * row + 2] * channels;
            GLOBAL const int* places = columns + moves[3 * row] * width;
            real each[VECTOR];
            for (int i = 0; i < VECTOR; i++) {
                const int x = column + i - right;
                const int is_inside = y >= 0 && y < height && x >= 0 && x < width;
                each[i] = is_inside ? samples[(sample * height + y) * width + places[x]] : 0;
            }
            values = (load_whole(each) - load(mean + column, count)) * load(scale + column, count);
        }
        store(values, minibatch + line * width + column, count);
    }
}

// Ids and labels, as images of `height` x `width` x `channels` that move if there are `moves`. Spare
// rows, and what comes in from outside, are `blank`.
KERNEL void gather_integers(GLOBAL const int* samples, int is_streamed, GLOBAL const int* indices,
                            GLOBAL int* minibatch, int rows, int height, int width, int channels,
                            GLOBAL const int* moves, int blank) {
    FOR_SHARE(pixel, rows * height * width, 1) {
        const int row = pixel / (height * width);
        const int y = pixel / width % height - (moves ? moves[3 * row + 1] : 0);
        const int x = pixel % width - (moves ? moves[3 * row + 2] : 0);
        const int is_inside = indices[row] >= 0 && y >= 0 && y < height && x >= 0 && x < width;
        const i64 sample = is_streamed ? row : indices[row];
        const i64 from = (sample * height + y) * width + (moves && moves[3 * row] ? width - 1 - x : x);
        for (int channel = 0; channel < channels; channel++)
            minibatch[pixel * channels + channel] =
                is_inside ? samples[from * channels + channel] : blank;
    }
}
