#include "dialect.cl"
#include "batch_norm.inc"
