#include "dialect.cu"
#include "stored.cu"
#include "trust.inc"
