// The next factor of a learning-rate schedule. The host fills `window` with the coming factors and
// zeroes `position`. One lane of one group does the work.
#include "dialect.cl"
KERNEL void next_rate(GLOBAL const real* window, GLOBAL int* position, GLOBAL real* rate_scale) {
    if (LANE == 0) {
        *rate_scale = window[*position];
        *position += 1;
    }
}
