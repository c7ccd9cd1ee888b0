#include "dialect.cu"
#include "bits.cu"
#include "stored.cu"
#include "hadamard.inc"
