// Any loss that is a sum over the output's values.
//
// Layout: `output`, `target` and `err_output` are (rows, width). With a width of 1, `labels` may
// take the place of `target`. `units` is (width), `sample_weights` (rows), and `class_weights`
// (2, width), for a target of 0 and of 1. The weights may be null.
// Work: see loss.inc; an item is a value.
// Defines: FORMULA, DERIVATIVE and REPORTED, in terms of y (the output), t (the target) and unit.
#include "loss.inc"

KERNEL void elementwise_loss(GLOBAL const real* output, GLOBAL const real* target,
                             GLOBAL const int* labels, GLOBAL const real* units, int width,
                             GLOBAL const real* class_weights, GLOBAL const real* sample_weights,
                             GLOBAL const int* valid_rows, GLOBAL const int* global_rows,
                             GLOBAL const real* count, int mean, real factor, int counts_unlabelled,
                             int span, int parts, GLOBAL real* err_output, GLOBAL real* totals) {
    SHARED real scratch[LANES];
    const int row = GROUP / parts, first = GROUP % parts * span, end = min(first + span, width);
    const int label = labels ? labels[row] : 0, is_used = row < *valid_rows;
    const int is_labelled = is_used && (label == 0 || label == 1);
    const real divisor = divisor_of(count, global_rows, 1, mean);
    const real row_weight = !is_labelled ? 0 : sample_weights ? sample_weights[row] : 1;

    realv losses = ZERO, weights = ZERO, errors = ZERO;
    FOR_LANES(i, first, end, VECTOR) {
        const int at = row * width + i, left = end - i;
        const realv y = load(output + at, left), unit = load(units + i, left);
        const realv t = labels ? SPLAT(label) : load(target + at, left);
        realv weight = SPLAT(row_weight);
        if (class_weights)
            weight *= (1 - t) * load(class_weights + i, left) +
                      t * load(class_weights + width + i, left);
        weight = FIRST(is_labelled * left, weight, ZERO);
        losses += weight != ZERO ? FORMULA * weight : ZERO;
        weights += weight;
        errors += FIRST(is_labelled * left, REPORTED, ZERO);
        const realv gradient = DERIVATIVE * (weight * factor) / divisor;
        store(weight != ZERO ? gradient : ZERO, err_output + at, left);
    }
    const real loss = SUM_OVER_GROUP(losses), weight = SUM_OVER_GROUP(weights) / width;
    const real error = SUM_OVER_GROUP(errors) / width, share = (real)(end - first) / width;
    if (is_labelled) add_to_totals(totals + 4 * GROUP, loss, weight, error, share);
    else if (is_used && counts_unlabelled) add_to_totals(totals + 4 * GROUP, 0, 0, 1, 1);
}
