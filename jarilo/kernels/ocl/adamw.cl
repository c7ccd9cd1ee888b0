#include "claims.cl"
#include "stored.cl"
#include "adamw.inc"
