#include "dialect.cu"
#include "bits.cu"
#include "guard.inc"
