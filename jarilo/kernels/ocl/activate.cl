#include "dialect.cl"
#include "activate.inc"
