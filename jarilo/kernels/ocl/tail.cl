#include "dialect.cl"
#include "bits.cl"
#include "tail.inc"
