// A convolution of an image with few channels, which ends with a max pooling. For CPUs.
//
// Layout: a panel is TILE_VECTORS vectors of kernels. Each group repacks the weights for itself, as
// (PANELS, PATCH, TILE_VECTORS).
// Work: the groups share the bands, and copy each with its padding. The sums of one pooling window
// by one panel are made in registers.
// Defines: those of pooled_bands.cl and finish.inc; TILE_VECTORS; TILE_ROWS, the rows of taps that
// are unrolled.
#include "dialect.cl"
#include "finish.inc"
#include "pooled_bands.cl"

#define PANEL (TILE_VECTORS * VECTOR)
#define PANELS CEIL_DIV(POOLED_CHANNELS, PANEL)
#define PITCH (BAND_X * N_CHANNELS)

FUNCTION void pack_weights(GLOBAL const real* weights, real* packed) {
#pragma unroll 1
    for (int k = 0; k < PANELS * PANEL; k++)
#pragma unroll 1
        for (int entry = 0; entry < PATCH; entry++)
            packed[(k / PANEL * PATCH + entry) * PANEL + k % PANEL] =
                k < POOLED_CHANNELS ? weights[weight_at(k, entry)] : 0;
}

// It leaves the padding on the left and right as it is.
FUNCTION void copy_band(GLOBAL const real* image, Band band, real* pixels) {
    const int length = min(SX, BAND_X - PAD_LEFT) * N_CHANNELS;
#pragma unroll 1
    for (int y = 0; y < BAND_Y; y++) {
        real* row = pixels + y * PITCH + PAD_LEFT * N_CHANNELS;
        if ((uint)(band.top + y) < SY)
            for (int n = 0; n < length; n++) row[n] = image[pixel_at(band.image, band.top + y, 0) + n];
        else
            for (int n = 0; n < length; n++) row[n] = 0;
    }
}

// `totals` is (TILE_VECTORS, POOL_PLACES).
FUNCTION void convolve_window(const real* corner, const realv* panel, realv* totals) {
    realv sums[TILE_VECTORS * POOL_PLACES];
    UNROLLED(n, TILE_VECTORS * POOL_PLACES) sums[n] = ZERO;
#pragma unroll TILE_ROWS
    for (int y = 0; y < KY; y++, corner += DILATION_Y * PITCH, panel += KX * N_CHANNELS * TILE_VECTORS)
#pragma unroll 16
        for (int entry = 0; entry < KX * N_CHANNELS; entry++) FOR_PLACES(place) {
            const int x = place % POOL_X * SLIDE_X + entry / N_CHANNELS * DILATION_X;
            const real value =
                corner[place / POOL_X * SLIDE_Y * PITCH + x * N_CHANNELS + entry % N_CHANNELS];
            UNROLLED(v, TILE_VECTORS)
                sums[v * POOL_PLACES + place] = fma(SPLAT(value), panel[entry * TILE_VECTORS + v],
                                                    sums[v * POOL_PLACES + place]);
        }
    UNROLLED(n, TILE_VECTORS * POOL_PLACES) totals[n] = sums[n];
}

KERNEL void convolve_and_pool(GLOBAL const real* image, GLOBAL const real* weights,
                              GLOBAL uchar* winners, GLOBAL const real* bias, GLOBAL const int* hits,
                              GLOBAL const real* addend, GLOBAL const real* gate, GLOBAL real* out,
                              real alpha, real beta) {
    realv packed[PANELS * PATCH * TILE_VECTORS];
    real pixels[BAND_Y * PITCH];
    alpha = 1;  // A pooled product has no other, and this saves multiplications.
    pack_weights(weights, (real*)packed);
    for (int n = 0; n < BAND_Y * PITCH; n++) pixels[n] = 0;
    FOR_SHARE(index, BANDS, 1) {
        const Band band = band_of(index);
        copy_band(image, band, pixels);
#pragma unroll 1
        for (int i = 0; i < band.rows; i++)
#pragma unroll 1
            for (int panel = 0; panel < PANELS; panel++) {
                // Pooling is one long chain. In a loop of its own, it holds up no multiplications.
                realv sums[POOLED_X][TILE_VECTORS * POOL_PLACES];
#pragma unroll 1
                for (int j = 0; j < POOLED_X; j++) {
                    const int corner = i * POOL_Y * SLIDE_Y * PITCH + j * POOL_X * SLIDE_X * N_CHANNELS;
                    convolve_window(pixels + corner, packed + panel * PATCH * TILE_VECTORS, sums[j]);
                }
#pragma unroll 1
                for (int j = 0; j < POOLED_X; j++) UNROLLED(v, TILE_VECTORS) {
                    const int column = panel * PANEL + v * VECTOR;
                    if (KERNEL_VECTORS % TILE_VECTORS == 0 || column < POOLED_CHANNELS)
                        finish_window(sums[j] + v * POOL_PLACES, POOL_X, band.image, band.first + i, j,
                                      column, winners, OUTPUT);
                }
            }
    }
}
