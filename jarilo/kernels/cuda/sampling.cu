#include "dialect.cu"
#include "bits.cu"
#include "sampling.inc"
