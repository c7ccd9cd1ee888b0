// The losses: each writes err_output, and adds a row's figures to that row's running totals.
//
// Layout: `output`, `target` and `err_output` are (rows, width). `totals` is (rows, 3): the loss,
// the loss divided by *global_rows, and the error that is reported. Rows from *valid_rows
// on are spare, and get an err_output of zero.
// Work: a group takes a row. The host adds the rows' totals up, so nothing is summed across groups.
// Defines: none.
#include "dialect.cl"

FUNCTION void add_to_totals(GLOBAL real* totals, real loss, real error, int size) {
    if (LANE != 0) return;
    totals[GROUP * 3] += loss;
    totals[GROUP * 3 + 1] += loss / size;
    totals[GROUP * 3 + 2] += error;
}

KERNEL void softmax_loss(GLOBAL const real* output, GLOBAL const int* labels, real smoothing,
                         GLOBAL const int* valid_rows, GLOBAL const int* global_rows,
                         GLOBAL real* err_output, GLOBAL real* totals, int width, int mean) {
    SHARED real scratch[LANES];
    const int size = *global_rows, label = labels[GROUP];
    const bool counts = GROUP < *valid_rows && label >= 0 && label < width;
    output += GROUP * width;
    err_output += GROUP * width;

    real peak = output[0];
    FOR_LANES(i, 0, width, 1) peak = fmax(peak, output[i]);
    peak = group_max(peak, scratch);

    // A class beats the label with a higher score, or with an equal one and a lower index.
    const real score = counts ? output[label] : 0;
    real sum = 0, rivals = 0, gaps = 0;
    FOR_LANES(i, 0, width, 1) {
        sum += exp(output[i] - peak);
        gaps += peak - output[i];
        rivals += !(output[i] < score || (output[i] == score && i >= label));
    }
    sum = group_sum(sum, scratch);
    rivals = group_sum(rivals, scratch);
    gaps = group_sum(gaps, scratch);

    FOR_LANES(i, 0, width, 1) {
        const real goal = (i == label) * (1 - smoothing) + smoothing / width;
        err_output[i] = counts ? (exp(output[i] - peak) / sum - goal) / (mean ? size : 1) : 0;
    }
    // Without smoothing, a class that is ruled out by a logit of minus infinity costs nothing.
    const real spread = smoothing > 0 ? smoothing * gaps / width : 0;
    const real loss = counts ? log(sum) + (1 - smoothing) * (peak - score) + spread : 0;
    if (GROUP < *valid_rows) add_to_totals(totals, loss, !counts || rivals > 0, size);
}

// One of `target` and `labels` is null. Labels go with a width of 1.
KERNEL void binary_loss(GLOBAL const real* output, GLOBAL const real* target,
                        GLOBAL const int* labels, real smoothing, GLOBAL const int* valid_rows,
                        GLOBAL const int* global_rows, GLOBAL real* err_output, GLOBAL real* totals,
                        int width, int mean) {
    SHARED real scratch[LANES];
    const int size = *global_rows, label = labels ? labels[GROUP] : 0;
    const bool counts = GROUP < *valid_rows && (label == 0 || label == 1);
    real loss = 0, misses = 0;
    FOR_LANES(at, GROUP * width, (GROUP + 1) * width, 1) {
        const real logit = output[at], wanted = labels ? (real)label : target[at];
        const real goal = wanted * (1 - smoothing) + smoothing / 2, small = exp(-fabs(logit));
        const real probability = (logit < 0 ? small : 1) / (1 + small);
        err_output[at] = counts ? (probability - goal) / (mean ? size : 1) : 0;
        loss += counts ? (logit > 0 ? logit : 0) - logit * goal + log1p(small) : 0;
        misses += !(counts && (wanted > REAL(0.5) ? logit > 0 : logit <= 0));
    }
    loss = group_sum(loss, scratch);
    misses = group_sum(misses, scratch);
    if (GROUP < *valid_rows) add_to_totals(totals, loss, misses / width, size);
}

// `units` turns a difference into the units in which the error is reported.
KERNEL void mse_loss(GLOBAL const real* output, GLOBAL const real* target, GLOBAL const real* units,
                     GLOBAL const int* valid_rows, GLOBAL const int* global_rows,
                     GLOBAL real* err_output, GLOBAL real* totals, int width, int mean) {
    SHARED real scratch[LANES];
    const int size = *global_rows;
    const bool counts = GROUP < *valid_rows;
    realv squares = ZERO, reported = ZERO;
    FOR_LANES(i, 0, width, VECTOR) {
        const int at = GROUP * width + i, count = width - i;
        const realv difference =
            counts ? load(output + at, count) - load(target + at, count) : ZERO;
        const realv scaled = difference * load(units + i, count);
        squares += difference * difference;
        reported += scaled * scaled;
        store(difference / SPLAT(mean && counts ? size : 1), err_output + at, count);
    }
    const real loss = group_sum(vector_sum(squares), scratch) / 2;
    const real error = group_sum(vector_sum(reported), scratch) / width;
    if (counts) add_to_totals(totals, loss, error, size);
}
