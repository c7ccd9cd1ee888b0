#include "dialect.cl"
#include "bits.cl"
#include "sampling.inc"
