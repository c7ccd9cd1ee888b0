#include "dialect.cl"
#include "response_norm.inc"
