#include "dialect.cl"
#include "bits.cl"
#include "stored.cl"
#include "powersgd.inc"
