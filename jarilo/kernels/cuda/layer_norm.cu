#include "dialect.cu"
#include "layer_norm.inc"
