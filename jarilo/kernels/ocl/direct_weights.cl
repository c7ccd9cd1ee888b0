// The direct convolution for CPUs: from an image and its code to the gradient of the weights.
//
// Layout: see regions.cl; the image is the source, and the code is the target. Each slice leaves
// its sums in `partial`, laid out like the weights in direct_panels.cl.
// Work: a group takes one of the `slices` of every region, one band of channels and one span of
// panels. It copies a block of the code into a private array, which stays in cache. For a tile of
// TILE_ROWS entries (tap, channel) by one panel, it then keeps the block's sums in registers and
// broadcasts values of the image from where they lie.
//
// Defines: BLOCK_PIXELS and MAX_SPAN_PANELS, the size of that array, and those of regions.cl.
#include "regions.cl"

#define TILE (TILE_ROWS * TILE_VECTORS)

// Copies `vectors` vectors of each pixel, panel by panel. Only `left` columns exist.
FUNCTION void copy_block(GLOBAL const real* code, const int* targets, int count, int vectors,
                         int left, realv* block) {
    LOOP(n, 0, count) LOOP(panel, 0, vectors / TILE_VECTORS) EACH(j, TILE_VECTORS) {
        const int column = panel * PANEL + j * VECTOR;
        GLOBAL const real* from = code + targets[n] + column;
        block[(panel * BLOCK_PIXELS + n) * TILE_VECTORS + j] =
            column + VECTOR <= left ? load_whole(from)
            : TAIL && column < left ? load(from, TAIL)
                                    : ZERO;
    }
}

FUNCTION void multiply_tile(GLOBAL const real** rows, const int* sources, int count, const realv* b,
                            realv* sums) {
    EACH(n, TILE) sums[n] = ZERO;
#pragma unroll 2
    for (int k = 0; k < count; k++, b += TILE_VECTORS) {
        const i64 at = sources[k];
        EACH(i, TILE_ROWS) {
            realv* row = sums + i * TILE_VECTORS;
            EACH(j, TILE_VECTORS) row[j] = fma(SPLAT(rows[i][at]), b[j], row[j]);
        }
    }
}

KERNEL void correlate(GLOBAL const int* table, GLOBAL const real* image, GLOBAL const real* code,
                      GLOBAL real* partial, int slices, int band_channels, int span_panels) {
    const Walk walk = walk_of(table);
    const int all_panels = CEIL_DIV(walk.columns, PANEL), spans = CEIL_DIV(all_panels, span_panels);
    const int bands = CEIL_DIV(walk.channels, band_channels), cuts = spans * bands;
    const int first_panel = GROUP % spans * span_panels, band = GROUP % cuts / spans * band_channels;
    const int part = GROUP / cuts % walk.parts, slice = GROUP / cuts / walk.parts;
    const int panels = min(span_panels, all_panels - first_panel);
    const int channels = min(band_channels, walk.channels - band);
    const int tap_size = walk.channels * PANEL, panel_size = walk.taps * tap_size;
    image += part * walk.channels + band;
    code += part * walk.columns + first_panel * PANEL;
    partial += (i64)((slice * walk.parts + part) * all_panels + first_panel) * panel_size + band * PANEL;
    int targets[BLOCK_PIXELS], sources[BLOCK_PIXELS];
    realv block[MAX_SPAN_PANELS * BLOCK_PIXELS * TILE_VECTORS];

    LOOP(line, 0, panels * walk.taps) LOOP(n, 0, channels * TILE_VECTORS)
        store_whole(ZERO, partial + line * tap_size + n * VECTOR);

    LOOP(index, 0, walk.y.stretches * walk.x.stretches) {
        const Region region = region_of(table, walk, index);
        const int entries = region.y.taps * region.x.taps * channels;
        const int end = share_start(region.pixels, slice + 1, slices);
        for (int first = share_start(region.pixels, slice, slices); first < end; first += BLOCK_PIXELS) {
            const int count = min(end - first, BLOCK_PIXELS);
            list_pixels(walk, region, first, count, targets, sources);
            copy_block(code, targets, count, panels * TILE_VECTORS, walk.columns - first_panel * PANEL,
                       block);
            for (int top = 0, y = 0, x = 0, channel = 0; top < entries; top += TILE_ROWS) {
                // The last tile is filled up with its last entry.
                int reads[TILE_ROWS], places[TILE_ROWS];
                LOOP(i, 0, TILE_ROWS) {
                    reads[i] = y * walk.y.tap_source + x * walk.x.tap_source + channel;
                    places[i] = (region.y.tap + y * walk.y.tap + region.x.tap + x * walk.x.tap) *
                                    tap_size + channel * PANEL;
                    if (top + i + 1 >= entries || ++channel < channels) continue;
                    channel = 0;
                    if (++x == region.x.taps) x = 0, y++;
                }
                GLOBAL const real* rows[TILE_ROWS];
                EACH(i, TILE_ROWS) rows[i] = image + reads[i];
                LOOP(panel, 0, panels) {
                    realv sums[TILE];
                    multiply_tile(rows, sources, count, block + panel * BLOCK_PIXELS * TILE_VECTORS,
                                  sums);
                    EACH(i, TILE_ROWS) if (top + i < entries) EACH(j, TILE_VECTORS) {
                        GLOBAL real* to = partial + panel * panel_size + places[i] + j * VECTOR;
                        store_whole(load_whole(to) + sums[i * TILE_VECTORS + j], to);
                    }
                }
            }
        }
    }
}
