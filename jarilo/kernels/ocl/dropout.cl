#include "dialect.cl"
#include "dropout.inc"
