#include "dialect.cl"
#include "bits.cl"
#include "clip.inc"
