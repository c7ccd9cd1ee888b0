// The cross-entropy of a Vocabulary, around the products that make its logits and use their errors.
//
// Layout: `labels` is (rows, longest), and `starts` and `places` are those of Sequences. A token is
// scored against the label of the one `shift` later in its sequence. Those that have a label get
// `slots` in their order, and the others -1. `gathered`, `wanted` and `weights` have a row for each
// slot, and are cut into chunks, of each of which `in_use` counts the rows. `logits` and `totals`
// have the rows of one chunk.
// Work: see each kernel. Defines: none.
#include "cross_entropy.inc"
#include "exponential.inc"

#define SUMMED_ROWS 8

FUNCTION int label_of(GLOBAL const int* labels, GLOBAL const int* places, int token, int end) {
    return token < end ? labels[places[token]] : -1;
}

// A lane takes a sequence, here and in the next.
KERNEL void count_labels(GLOBAL const int* labels, GLOBAL const int* starts,
                         GLOBAL const int* places, int rows, int shift, GLOBAL int* counts) {
    FOR_SHARE(row, rows, 1) {
        const int end = starts[row + 1];
        int count = 0;
        for (int token = starts[row]; token < end; token++)
            count += label_of(labels, places, token + shift, end) >= 0;
        counts[row] = count;
    }
}

KERNEL void give_slots(GLOBAL const int* labels, GLOBAL const int* starts, GLOBAL const int* places,
                       int rows, int shift, GLOBAL const int* counts,
                       GLOBAL const real* sample_weights, GLOBAL const real* class_weights,
                       GLOBAL int* slots, GLOBAL int* wanted, GLOBAL real* weights,
                       GLOBAL int* in_use, int chunks, int chunk) {
    FOR_SHARE(row, rows, 1) {
        const int end = starts[row + 1];
        int slot = 0;
        for (int earlier = 0; earlier < row; earlier++) slot += counts[earlier];
        for (int token = starts[row]; token < end; token++) {
            const int label = label_of(labels, places, token + shift, end);
            slots[token] = label < 0 ? -1 : slot;
            if (label < 0) continue;
            wanted[slot] = label;
            weights[slot++] = weight_of(sample_weights, class_weights, row, label);
        }
        for (int i = 0; i < chunks && row == rows - 1; i++)
            in_use[i] = min(max(slot - i * chunk, 0), chunk);
    }
}

// The groups share the tokens, here and in the next.
KERNEL void gather_tokens(GLOBAL const real* vectors, GLOBAL real* gathered,
                          GLOBAL const int* slots, GLOBAL const int* used, int width) {
    FOR_MATRIX(token, *used, i, width) {
        if (slots[token] < 0) continue;
        const realv values = load(vectors + token * width + i, width - i);
        store(values, gathered + slots[token] * width + i, width - i);
    }
}

KERNEL void scatter_errors(GLOBAL real* errors, GLOBAL const real* gathered,
                           GLOBAL const int* slots, GLOBAL const int* used, int width) {
    FOR_MATRIX(token, *used, i, width) {
        const int slot = slots[token];
        const realv values = slot < 0 ? ZERO : load(gathered + slot * width + i, width - i);
        store(values, errors + token * width + i, width - i);
    }
}

// A group takes a row, and its lanes share the ids. In `training`, the logits become their errors.
KERNEL void score(GLOBAL real* logits, int ids, GLOBAL const int* wanted,
                  GLOBAL const real* weights, GLOBAL const int* in_use, real smoothing, real factor,
                  GLOBAL const real* count, GLOBAL real* totals, int training) {
    SHARED real scratch[LANES];
    if (GROUP >= *in_use) return;
    logits += GROUP * ids;
    const int label = wanted[GROUP];
    const real weight = weights[GROUP];
    // Only the lane that will overwrite the label's logit may read it.
    const realv own = SPLAT(group_sum(LANE == label / VECTOR % LANES ? logits[label] : 0, scratch));

    realv peaks = SPLAT(-INFINITY), better = ZERO;
    FOR_LANES(i, 0, ids, VECTOR) {
        const realv x = FIRST(ids - i, load(logits + i, ids - i), SPLAT(-INFINITY));
        peaks = x > peaks ? x : peaks;
        better += beats(x, to_realv(vector_indices()), own, SPLAT(label - i));
    }
    const real peak = group_max(vector_max(peaks), scratch);
    const int is_miss = SUM_OVER_GROUP(better) > 0;

    realv sums = ZERO, gaps = ZERO;
    FOR_LANES(i, 0, ids, VECTOR) {
        const realv gap = FIRST(ids - i, peak - load(logits + i, ids - i), ZERO);
        const realv power = FIRST(ids - i, quick_exp(-gap), ZERO);
        sums += power;
        gaps += gap;
        if (training) store(power, logits + i, ids - i);
    }
    const real sum = SUM_OVER_GROUP(sums), gap_sum = SUM_OVER_GROUP(gaps);
    const realv loss = loss_of(SPLAT(sum), peak - own, SPLAT(gap_sum), smoothing, ids);
    add_to_totals(totals + 4 * GROUP, vector_sum(FIRST(1, loss, ZERO)) * weight, weight, is_miss, 1);
    if (!training) return;

    const real scale = weight * factor / (count && *count > 0 ? *count : 1), inverse = 1 / sum;
    FOR_LANES(i, 0, ids, VECTOR) {
        const realv share = load(logits + i, ids - i) * inverse;
        const realv aim = smoothed(to_realv(vector_indices()), SPLAT(label - i), smoothing, ids);
        // Smaller shares change no sum, and as subnormal numbers would slow the products.
        store(((share < SPLAT(REAL(1e-24)) ? ZERO : share) - aim) * scale, logits + i, ids - i);
    }
}

// The bias's gradient, which a chunk that is not the `first` adds to. The groups share the ids.
KERNEL void sum_rows(GLOBAL const real* errors, int ids, GLOBAL const int* in_use,
                     GLOBAL real* gradient, int first) {
    const int rows = *in_use;
    for (int top = 0; top < max(rows, first); top += SUMMED_ROWS) FOR_SHARE(i, ids, VECTOR) {
        realv sums = ZERO;
        for (int row = top; row < min(top + SUMMED_ROWS, rows); row++)
            sums += load(errors + row * ids + i, ids - i);
        store(first && !top ? sums : sums + load(gradient + i, ids - i), gradient + i, ids - i);
    }
}
