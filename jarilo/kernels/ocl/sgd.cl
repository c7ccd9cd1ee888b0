#include "claims.cl"
#include "stored.cl"
#include "sgd.inc"
