#include "claims.cl"
#include "stored.cl"
#include "gradients.inc"
