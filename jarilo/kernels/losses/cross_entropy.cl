// The cross-entropy of a softmax, for one label or many in each row.
//
// Layout: `output` and `err_output` are (rows, positions / stride, classes, stride), and may be one
// Array. `labels` is (rows, positions). `sample_weights` (rows) and `class_weights` (classes) may
// be null. A position whose label is none of the classes has no loss and no gradient.
// Work: see loss.inc; an item is a position. `across_classes` needs a span and a stride of 1, and
// its lanes and vectors share the classes. Those of `across_positions` share the positions.
// Defines: none.
#include "cross_entropy.inc"

KERNEL void across_classes(GLOBAL const real* output, GLOBAL const int* labels, real smoothing,
                           int positions, int classes, int stride,
                           GLOBAL const real* class_weights, GLOBAL const real* sample_weights,
                           GLOBAL const int* valid_rows, GLOBAL const int* global_rows,
                           GLOBAL const real* count, int mean, real factor, int counts_unlabelled,
                           int span, int parts, GLOBAL real* err_output, GLOBAL real* totals) {
    SHARED real scratch[LANES];
    const int row = GROUP / positions, label = labels[GROUP], is_used = row < *valid_rows;
    const int is_labelled = is_used && label >= 0 && label < classes;
    const real weight = is_labelled ? weight_of(sample_weights, class_weights, row, label) : 0;
    const real divisor = divisor_of(count, global_rows, positions, mean);
    output += GROUP * classes;
    err_output += GROUP * classes;
    const realv score = SPLAT(is_labelled ? output[label] : 0);

    realv peaks = SPLAT(-INFINITY);
    FOR_LANES(i, 0, classes, VECTOR)
        peaks = fmax(peaks, FIRST(classes - i, load(output + i, classes - i), peaks));
    const real peak = group_max(vector_max(peaks), scratch);

    realv sums = ZERO, gaps = ZERO, better = ZERO;
    FOR_LANES(i, 0, classes, VECTOR) {
        const int left = classes - i;
        const realv x = load(output + i, left), power = FIRST(left, exp(x - peak), ZERO);
        sums += power;
        gaps += FIRST(left, peak - x, ZERO);
        better += FIRST(left, beats(x, to_realv(vector_indices()), score, SPLAT(label - i)), ZERO);
        store(power, err_output + i, left);
    }
    const real sum = SUM_OVER_GROUP(sums), gap_sum = SUM_OVER_GROUP(gaps);
    const int is_miss = SUM_OVER_GROUP(better) > 0;

    FOR_LANES(i, 0, classes, VECTOR) {
        const realv wanted =
            smoothed(to_realv(vector_indices()), SPLAT(label - i), smoothing, classes);
        const realv error = load(err_output + i, classes - i) / sum - wanted;
        const realv gradient = error * (weight * factor) / divisor;
        store(weight != 0 ? gradient : ZERO, err_output + i, classes - i);
    }
    const realv loss = loss_of(SPLAT(sum), peak - score, SPLAT(gap_sum), smoothing, classes);
    const real weighted = weight != 0 ? vector_sum(FIRST(1, loss, ZERO)) * weight : 0;
    if (is_labelled) add_to_totals(totals + 4 * GROUP, weighted, weight, is_miss, 1);
    else if (is_used && counts_unlabelled) add_to_totals(totals + 4 * GROUP, 0, 0, 1, 1);
}

FUNCTION realv gather(GLOBAL const real* from, const int* places) {
    real each[VECTOR];
    for (int v = 0; v < VECTOR; v++) each[v] = from[places[v]];
    return load_whole(each);
}

KERNEL void across_positions(GLOBAL const real* output, GLOBAL const int* labels, real smoothing,
                             int positions, int classes, int stride,
                             GLOBAL const real* class_weights, GLOBAL const real* sample_weights,
                             GLOBAL const int* valid_rows, GLOBAL const int* global_rows,
                             GLOBAL const real* count, int mean, real factor, int counts_unlabelled,
                             int span, int parts, GLOBAL real* err_output, GLOBAL real* totals) {
    SHARED real scratch[LANES];
    const int row = GROUP / parts, first = GROUP % parts * span, end = min(first + span, positions);
    const int is_used = row < *valid_rows;
    const real divisor = divisor_of(count, global_rows, positions, mean);
    output += row * positions * classes;
    err_output += row * positions * classes;

    realv losses = ZERO, weights = ZERO, misses = ZERO, targets = ZERO;
    FOR_LANES(at, first, end, VECTOR) {
        int starts[VECTOR];
        real each_label[VECTOR], each_score[VECTOR], each_weight[VECTOR];
        for (int v = 0; v < VECTOR; v++) {
            const int position = min(at + v, end - 1), label = labels[row * positions + position];
            const int is_labelled = is_used && at + v < end && label >= 0 && label < classes;
            const int inner = stride == 1 ? 0 : position % stride;
            starts[v] = (position - inner) * classes + inner;
            each_label[v] = is_labelled ? label : -1;
            each_score[v] = is_labelled ? output[starts[v] + label * stride] : 0;
            each_weight[v] = is_labelled ? weight_of(sample_weights, class_weights, row, label) : 0;
        }
        const realv label = load_whole(each_label), score = load_whole(each_score);
        const realv weight = load_whole(each_weight);

        realv peak = SPLAT(-INFINITY), sum = ZERO, gaps = ZERO, better = ZERO;
        for (int c = 0; c < classes; c++) peak = fmax(peak, gather(output + c * stride, starts));
        for (int c = 0; c < classes; c++) {
            const realv x = gather(output + c * stride, starts);
            sum += exp(x - peak);
            gaps += peak - x;
            better += beats(x, SPLAT(c), score, label);
        }
        for (int c = 0; c < classes; c++) {
            const realv error = exp(gather(output + c * stride, starts) - peak) / sum -
                                smoothed(SPLAT(c), label, smoothing, classes);
            real each[VECTOR];
            store_whole(weight != ZERO ? error * (weight * factor) / divisor : ZERO, each);
            for (int v = 0; v < min(VECTOR, end - at); v++)
                err_output[starts[v] + c * stride] = each[v];
        }
        const realv is_labelled = label >= ZERO ? SPLAT(1) : ZERO;
        const realv loss = loss_of(sum, peak - score, gaps, smoothing, classes);
        losses += weight != ZERO ? loss * weight : ZERO;
        weights += weight;
        misses += better > ZERO ? is_labelled : ZERO;
        targets += is_labelled;
    }
    const real loss = SUM_OVER_GROUP(losses), weight = SUM_OVER_GROUP(weights);
    const real error = SUM_OVER_GROUP(misses), labelled = SUM_OVER_GROUP(targets);
    add_to_totals(totals + 4 * GROUP, loss, weight, error, labelled);
}
