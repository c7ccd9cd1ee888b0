#include "dialect.cl"
#include "depthwise.inc"
