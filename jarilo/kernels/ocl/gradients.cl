#include "dialect.cl"
#include "stored.cl"
#include "gradients.inc"
