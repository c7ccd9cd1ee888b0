#include "dialect.cu"
#include "bits.cu"
#include "clip.inc"
