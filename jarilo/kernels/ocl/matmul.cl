#include "claims.cl"
#include "matmul.inc"
