#include "dialect.cl"
#include "pooled_passes.inc"
