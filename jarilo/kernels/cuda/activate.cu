#include "dialect.cu"
#include "activate.inc"
