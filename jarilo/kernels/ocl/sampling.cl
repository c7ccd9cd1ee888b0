#include "dialect.cl"
#include "bits.cl"
#include "codes.cl"
#include "sampling.inc"
