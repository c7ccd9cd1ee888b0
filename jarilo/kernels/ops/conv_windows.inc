// What the convolutions for GPUs share: windows over a bordered copy, and the weights' layout.
//
// Layout: an image is (BATCH, SY, SX, N_CHANNELS), and its code is (BATCH, OY, OX, N_KERNELS). The
// weights are (N_KERNELS, KY, KX, N_CHANNELS), or with WEIGHTS_TRANSPOSED have N_KERNELS last.
// One of image and code is read through windows. It is (BATCH, SOURCE_Y, SOURCE_X, SOURCE_CHANNELS)
// and is first copied into a (BATCH, BORDERED_Y, BORDERED_X, SOURCE_CHANNELS) buffer of zeros, at
// (BORDER_TOP, BORDER_LEFT), so that no window needs a check. A negative border cuts it instead.
// With PARTS groups, N_CHANNELS and N_KERNELS count those of one, and SOURCE_CHANNELS those of all.
//
// Work: `copy_inside` shares out the values of the copy.
//
// Defines: those above; WINDOWS_Y and WINDOWS_X, the windows in an image; WINDOW_X, the width of
// one, in taps; SPACING_Y and SPACING_X, the distance between two taps; STRIDE_Y and STRIDE_X, the
// distance between two windows; BORDERED, if the copy is needed.

#define PATCH (KY * KX * N_CHANNELS)
#define IMAGE_PITCH (PARTS * N_CHANNELS)
#define CODE_PITCH (PARTS * N_KERNELS)
#define TAP_CHANNELS (SOURCE_CHANNELS / PARTS)
#define LINE (BORDERED_X * SOURCE_CHANNELS)

FUNCTION int weight_index(int kernel_index, int entry) {
    return WEIGHTS_TRANSPOSED ? entry * CODE_PITCH + kernel_index : kernel_index * PATCH + entry;
}

// Where a window starts; windows count through the whole batch. Unsigned division is the faster.
FUNCTION int window_start(uint window) {
    const uint line = window / WINDOWS_X;
    return (line / WINDOWS_Y * BORDERED_Y + line % WINDOWS_Y * STRIDE_Y) * LINE +
           window % WINDOWS_X * STRIDE_X * SOURCE_CHANNELS;
}

// Where the entry (y, x, channel) of a window lies from its start.
FUNCTION int window_entry(uint entry) {
    const uint line = entry / (WINDOW_X * TAP_CHANNELS), along = entry % (WINDOW_X * TAP_CHANNELS);
    const uint gaps = along / TAP_CHANNELS * (SPACING_X * SOURCE_CHANNELS - TAP_CHANNELS);
    return line * SPACING_Y * LINE + along + gaps;
}

#if BORDERED
KERNEL void copy_inside(GLOBAL const real* source, GLOBAL real* bordered) {
    FOR_SHARE(at, BATCH * BORDERED_Y * LINE, 1) {
        const int line = at / LINE, y = line % BORDERED_Y - BORDER_TOP;
        const int along = at % LINE - BORDER_LEFT * SOURCE_CHANNELS;
        const int width = SOURCE_X * SOURCE_CHANNELS;
        const bool inside = y >= 0 && y < SOURCE_Y && along >= 0 && along < width;
        bordered[at] = inside ? source[(line / BORDERED_Y * SOURCE_Y + y) * width + along] : 0;
    }
}
#endif
