#include "claims.cl"
#include "loader.inc"
