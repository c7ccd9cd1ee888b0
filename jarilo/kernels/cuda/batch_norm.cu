#include "dialect.cu"
#include "batch_norm.inc"
