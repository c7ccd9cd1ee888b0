#include "claims.cl"
#include "stored.cl"
#include "trust.inc"
