// What batch and layer normalization share.
//
// Defines: ACTIVATION; those of columns.inc.
#include "activation.inc"
#include "columns.inc"

// Working the activation out again is faster than reading the output.
FUNCTION realv slope_at(realv argument, GLOBAL const real* slopes, int at, int count) {
    return LATE ? load(slopes + at, count) : derivative(activate(argument));
}
