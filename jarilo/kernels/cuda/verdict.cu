#include "dialect.cu"
#include "bits.cu"
#include "verdict.inc"
