#include "dialect.cl"
#include "bits.cl"
#include "verdict.inc"
