// The yardstick of bandwidth.py: a copy in pieces of 16 bytes, which is a GPU's widest access.
//
// Layout: `count` pieces each. Work: the groups share the range. Defines: none.
#include "dialect.cl"

#ifdef __OPENCL_VERSION__
typedef struct __attribute__((aligned(16))) {
#else
typedef struct alignas(16) {
#endif
    float values[4];
} Piece;

KERNEL void copy(GLOBAL const Piece* RESTRICT from, GLOBAL Piece* RESTRICT to, int count) {
    FOR_SHARE(i, count, 1) to[i] = from[i];
}
