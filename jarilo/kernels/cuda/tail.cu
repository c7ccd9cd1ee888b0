#include "dialect.cu"
#include "bits.cu"
#include "tail.inc"
