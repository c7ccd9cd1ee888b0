// What the products for CPUs share: a tile of sums in registers, and ways to feed it.
//
// Defines: TILE_ROWS and TILE_VECTORS, the size of that tile. A panel is as wide as a tile.
#include "loops.inc"
#include "transposing.cl"

#define TILE (TILE_ROWS * TILE_VECTORS)
#define PANEL (TILE_VECTORS * VECTOR)
#define LINE (64 / sizeof_dtype)  // of the cache

// Whether finish.inc is short enough to unroll for a whole tile.
#define CHEAP_FINISH (ACTIVATION <= RELU || ACTIVATION == LEAKY_RELU || LATE)

// For a mere copy, PoCL would split load_whole in two.
typedef realv __attribute__((aligned(sizeof_dtype))) unaligned_realv;
#define WHOLE(from) (*(GLOBAL const unaligned_realv*)(from))
