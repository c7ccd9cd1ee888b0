#include "dialect.cl"
#include "bits.cl"
#include "indices.inc"
