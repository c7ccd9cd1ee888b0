// What the products for CPUs share: a tile of sums in registers, and ways to feed it.
//
// Defines: TILE_ROWS and TILE_VECTORS, the size of that tile. A panel is as wide as a tile.
#include "transposing.cl"

#define TILE (TILE_ROWS * TILE_VECTORS)
#define PANEL (TILE_VECTORS * VECTOR)
#define LINE (64 / sizeof_dtype)  // of the cache

// Only a loop that is unrolled keeps its arrays in registers. Any other builds faster if it is not.
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define LOOP(i, begin, end) _Pragma("unroll 1") for (int i = (begin); i < (end); i++)
// Whether finish.inc is short enough to unroll for a whole tile.
#define CHEAP_FINISH (ACTIVATION <= RELU || ACTIVATION == LEAKY_RELU || LATE)

// For a mere copy, PoCL would split load_whole in two.
typedef realv __attribute__((aligned(sizeof_dtype))) unaligned_realv;
#define WHOLE(from) (*(GLOBAL const unaligned_realv*)(from))

// A hint to bring a value into the cache. Any address will do.
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define FETCH(address) __builtin_prefetch((const void*)(size_t)(address), 0, 2)
#else
#define FETCH(address) ((void)(address))
#endif
