#include "dialect.cl"
#include "stored.cl"
#include "trust.inc"
