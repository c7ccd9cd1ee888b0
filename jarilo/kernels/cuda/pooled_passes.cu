#include "dialect.cu"
#include "pooled_passes.inc"
