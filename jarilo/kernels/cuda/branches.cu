#include "dialect.cu"
#include "branches.inc"
