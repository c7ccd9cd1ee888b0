// What the three convolution passes share: windows over a bordered copy, and the weights' layout.
//
// Layout: an image is (BATCH, SY, SX, N_CHANNELS), and its code is (BATCH, OY, OX, N_KERNELS). The
// weights are (N_KERNELS, KY, KX, N_CHANNELS), or with WEIGHTS_TRANSPOSED have N_KERNELS last.
// One of image and code is read through windows. It is (BATCH, SOURCE_Y, SOURCE_X, SOURCE_CHANNELS)
// and is first copied into a (BATCH, BORDERED_Y, BORDERED_X, SOURCE_CHANNELS) buffer of zeros, at
// (BORDER_TOP, BORDER_LEFT), so that no window needs a check. A negative border cuts it instead.
// With PARTS groups, N_CHANNELS and N_KERNELS count those of one, and SOURCE_CHANNELS those of all.
//
// Work: `copy_inside` shares out the rows that are copied.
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
    const int top = max(BORDER_TOP, 0), left = max(BORDER_LEFT, 0);
    const int height = min(BORDER_TOP + SOURCE_Y, BORDERED_Y) - top;
    const int width = (min(BORDER_LEFT + SOURCE_X, BORDERED_X) - left) * SOURCE_CHANNELS;
    if (height <= 0 || width <= 0) return;
    FOR_MATRIX(line, BATCH * height, i, width) {
        const int image = line / height, y = top + line % height;
        const int from = (image * SOURCE_Y + y - BORDER_TOP) * SOURCE_X + left - BORDER_LEFT;
        const int to = (image * BORDERED_Y + y) * BORDERED_X + left;
        store(load(source + from * SOURCE_CHANNELS + i, width - i),
              bordered + to * SOURCE_CHANNELS + i, width - i);
    }
}
#endif
