#include "dialect.cu"
#include "peaks.inc"
