#include "dialect.cl"
#include "branches.inc"
