// Copies tensors into one buffer of `real`, and back. There is a group for each row of a
// ChunkTable (jarilo/devices/chunks.py) over the tensors and their copies.
//
// Defines: HALF (the tensors are float16).
#include "dialect.cl"
#include "stored.cl"
typedef struct { int index, tensor, start, length, place, copy_place; } Row;

KERNEL void copy_in(GLOBAL const stored* tensors, GLOBAL real* copies, GLOBAL const Row* rows) {
    Row row = rows[GROUP];
    FOR_LANES(i, 0, row.length, VECTOR) {
        int count = row.length - i;
        store(load_stored(tensors + row.place + i, count), copies + row.copy_place + i, count);
    }
}

KERNEL void copy_out(GLOBAL stored* tensors, GLOBAL const real* copies, GLOBAL const Row* rows) {
    Row row = rows[GROUP];
    FOR_LANES(i, 0, row.length, VECTOR) {
        int count = row.length - i;
        realv value = load(copies + row.copy_place + i, count);
#if HALF
        store_stored(value, tensors + row.place + i, count);
#else
        store(value, tensors + row.place + i, count);
#endif
    }
}
