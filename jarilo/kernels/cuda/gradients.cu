#include "dialect.cu"
#include "stored.cu"
#include "gradients.inc"
