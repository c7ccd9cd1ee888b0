#include "dialect.cu"
#include "response_norm.inc"
