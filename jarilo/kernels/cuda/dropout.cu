#include "dialect.cu"
#include "dropout.inc"
