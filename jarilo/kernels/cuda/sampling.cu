#include "dialect.cu"
#include "bits.cu"
#include "codes.cu"
#include "sampling.inc"
