#include "dialect.cl"
#include "peaks.inc"
