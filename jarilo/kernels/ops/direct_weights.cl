// The direct convolution for CPUs: from an image and its code to the gradient of the weights.
//
// Layout: see regions.cl; the image is the source, and the code is the target. An entry is a tap
// and a channel. Each slice leaves its sums in `partial`, laid out as in direct_panels.cl.
// Work: a group takes one of the `slices` of every region, one band of channels and one span of
// panels. It copies a block of the code into a private array, which stays in cache. For a tile of
// TILE_ROWS entries by one panel, it then keeps the block's sums in registers and broadcasts values
// of the image.
//
// Wide pixels would crowd a few sets of the cache, so with COPIED the image is copied too, a chunk
// of entries at a time. That takes channels in whole vectors.
//
// Defines: BLOCK_PIXELS, MAX_SPAN_PANELS, COPIED, and those of regions.cl.
#include "regions.cl"

#define CHUNK (TILE_ROWS * VECTOR)

typedef struct {
    int count, targets[BLOCK_PIXELS], sources[BLOCK_PIXELS];
} Block;

// Entries: what each reads, counted from the first tap, and where its sums lie in a panel.
typedef struct {
    int count, reads[CHUNK], places[CHUNK];
} Chunk;

// Beyond the region's last entry, the chunk is filled up with its first.
FUNCTION void list_entries(Walk walk, Region region, uint channels, uint first, Chunk* chunk) {
    chunk->count = min(region.y.taps * region.x.taps * channels - first, (uint)CHUNK);
    const uint taps = first / channels;
    int y = taps / region.x.taps, x = taps % region.x.taps, channel = first % channels;
    for (int n = 0; n < chunk->count; channel = 0) {
        const int tap = region.y.tap + y * walk.y.tap + region.x.tap + x * walk.x.tap;
        const int end = min(n + (int)channels - channel, chunk->count);
#pragma clang loop vectorize(disable) unroll(disable)
        for (; n < end; n++, channel++) {
            chunk->reads[n] = y * walk.y.tap_source + x * walk.x.tap_source + channel;
            chunk->places[n] = (tap * walk.channels + channel) * PANEL;
        }
        if (++x == region.x.taps) x = 0, y++;
    }
    ROLLED_FROM(n, chunk->count, CHUNK) chunk->reads[n] = chunk->reads[0];
}

// Only `left` columns exist.
FUNCTION void copy_code(GLOBAL const real* code, const Block* block, int panels, int left,
                        realv* to) {
    ROLLED(k, block->count) ROLLED(panel, panels) UNROLLED(j, TILE_VECTORS) {
        const int column = panel * PANEL + j * VECTOR;
        GLOBAL const real* from = code + block->targets[k] + column;
        to[(panel * BLOCK_PIXELS + k) * TILE_VECTORS + j] =
            column + VECTOR <= left ? WHOLE(from)
            : TAIL && column < left ? load(from, TAIL)
                                    : ZERO;
    }
}

FUNCTION void copy_image(GLOBAL const real* image, const Block* block, const Chunk* chunk,
                         realv* to) {
    GLOBAL const real* from[TILE_ROWS];
    UNROLLED(i, TILE_ROWS) from[i] = image + chunk->reads[i * VECTOR];
    ROLLED(k, block->count) UNROLLED(i, TILE_ROWS) *to++ = WHOLE(from[i] + block->sources[k]);
}

// Adds the block's sums for the chunk's entries from `top` on to one `panel` of sums.
FUNCTION void add_tile(GLOBAL const real* image, const real* copy, const realv* code,
                       const Block* block, const Chunk* chunk, int top, GLOBAL real* panel) {
    realv sums[TILE_ROWS][TILE_VECTORS];
    GLOBAL const real* rows[TILE_ROWS];
    UNROLLED(i, TILE_ROWS) {
        rows[i] = image + chunk->reads[top + i];
        UNROLLED(j, TILE_VECTORS) sums[i][j] = ZERO;
    }
    copy += top;
#pragma unroll 4
    for (i64 k = 0; k < block->count; k++, code += TILE_VECTORS, copy += CHUNK) {
        UNROLLED(i, TILE_ROWS) {
            const realv value = SPLAT(COPIED ? copy[i] : rows[i][block->sources[k]]);
            UNROLLED(j, TILE_VECTORS) sums[i][j] = MAD(value, code[j], sums[i][j]);
        }
    }
    UNROLLED(i, TILE_ROWS) if (top + i < chunk->count) UNROLLED(j, TILE_VECTORS) {
        GLOBAL real* to = panel + chunk->places[top + i] + j * VECTOR;
        store_whole(load_whole(to) + sums[i][j], to);
    }
}

KERNEL void correlate(GLOBAL const int* table, GLOBAL const real* image, GLOBAL const real* code,
                      GLOBAL real* partial, int slices, int band_channels, int span_panels) {
    const Walk walk = walk_of(table);
    const int all_panels = CEIL_DIV(walk.columns, PANEL), spans = CEIL_DIV(all_panels, span_panels);
    const int bands = CEIL_DIV(walk.channels, band_channels), cuts = spans * bands;
    const int first_panel = GROUP % spans * span_panels;
    const int band = GROUP % cuts / spans * band_channels;
    const int part = GROUP / cuts % walk.parts, slice = GROUP / cuts / walk.parts;
    const int panels = min(span_panels, all_panels - first_panel);
    const int channels = min(band_channels, walk.channels - band);
    const int tap_size = walk.channels * PANEL, panel_size = walk.taps * tap_size;
    image += part * walk.channels + band;
    code += part * walk.columns + first_panel * PANEL;
    partial += (i64)((slice * walk.parts + part) * all_panels + first_panel) * panel_size;
    partial += band * PANEL;
    Block block;
    Chunk chunk;
    realv code_copy[MAX_SPAN_PANELS * BLOCK_PIXELS * TILE_VECTORS];
    realv image_copy[BLOCK_PIXELS * TILE_ROWS];

    ROLLED(line, panels * walk.taps) ROLLED(n, channels * TILE_VECTORS)
        store_whole(ZERO, partial + line * tap_size + n * VECTOR);

    ROLLED(index, walk.y.stretches * walk.x.stretches) {
        const Region region = region_of(table, walk, index);
        const int entries = region.y.taps * region.x.taps * channels;
        const int start = share_start(region.pixels, slice, slices);
        const int pixels = share_start(region.pixels, slice + 1, slices) - start;
        const int blocks = CEIL_DIV(pixels, BLOCK_PIXELS);
        ROLLED(n, blocks) {
            const int first = share_start(pixels, n, blocks);
            block.count = share_start(pixels, n + 1, blocks) - first;
            list_pixels(walk, region, start + first, block.count, block.targets, block.sources);
            copy_code(code, &block, panels, walk.columns - first_panel * PANEL, code_copy);
            // With few entries the code's copy would wait for memory, so each tile fetches ahead.
            GLOBAL const real* ahead = code + block.targets[block.count - 1];
            const int tiles = panels * (entries / TILE_ROWS + 1);
            const int burst = COPIED ? 0 : block.count * walk.columns / LINE / tiles;
            for (int entry = 0; entry < entries; entry += CHUNK) {
                list_entries(walk, region, channels, entry, &chunk);
                if (COPIED) copy_image(image, &block, &chunk, image_copy);
                ROLLED(panel, panels) for (int top = 0; top < chunk.count; top += TILE_ROWS) {
                    ROLLED(i, burst) FETCH(ahead += LINE);
                    add_tile(image, (const real*)image_copy,
                             code_copy + panel * BLOCK_PIXELS * TILE_VECTORS, &block, &chunk, top,
                             partial + panel * panel_size);
                }
            }
        }
    }
}
