#include "dialect.cl"
#include "layer_norm.inc"
