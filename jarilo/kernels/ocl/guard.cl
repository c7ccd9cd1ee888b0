#include "dialect.cl"
#include "bits.cl"
#include "guard.inc"
