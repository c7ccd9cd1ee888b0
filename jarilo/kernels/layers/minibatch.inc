// Random words that go by a sample's place in the global batch, as Minibatch.words draws them.
#ifndef MINIBATCH
#define MINIBATCH
#include "philox.inc"

// The words 4 * block to 4 * block + 3 of the `count` that belong to `row`. `position` is the
// minibatch's, and `place` the layer's. A sample has `each` rows.
FUNCTION void sample_words(u64 seed, uint purpose, uint place, GLOBAL const int* position, int row,
                           int each, int count, int block, uint* words) {
    const uint counter = ((uint)position[1] * each + row) * (uint)CEIL_DIV(count, 4) + (uint)block;
    philox(seed, counter, place, (uint)position[0], purpose, words);
}

#endif
