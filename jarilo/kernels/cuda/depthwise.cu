#include "dialect.cu"
#include "depthwise.inc"
