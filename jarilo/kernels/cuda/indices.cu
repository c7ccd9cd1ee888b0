#include "dialect.cu"
#include "bits.cu"
#include "indices.inc"
