#include "dialect.cu"
#include "bits.cu"
#include "stored.cu"
#include "powersgd.inc"
