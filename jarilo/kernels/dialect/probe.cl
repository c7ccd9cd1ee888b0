// Shows that a device can build and run a kernel: x becomes x * x + 1.
//
// Layout: `count` values. Work: the groups share the range. Defines: none.
#include "dialect.cl"

KERNEL void probe(GLOBAL real* values, int count) {
    FOR_SHARE(i, count, VECTOR) {
        const realv x = load(values + i, count - i);
        store(fma(x, x, SPLAT(1)), values + i, count - i);
    }
}
