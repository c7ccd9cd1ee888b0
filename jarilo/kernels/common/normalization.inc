// What batch and layer normalization share.
//
// Defines: ACTIVATION; USE_SLOPES, if its output does not tell its slope; those of columns.inc.
#include "activation.inc"
#include "columns.inc"
#include "err_input.inc"

// Working the activation out again is faster than reading the output.
FUNCTION realv slope_at(realv argument, GLOBAL const real* slopes, int at, int count) {
    return USE_SLOPES ? load(slopes + at, count) : derivative(activate(argument));
}
