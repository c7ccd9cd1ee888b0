// Keeps a kernel's data on one core from launch to launch, for the programs that include this.
//
// PoCL gives a launch's first groups to whichever thread comes first, so half of the time a core
// gets the data that lies in another's cache. Here the groups are cut into a share for each thread,
// and a group does the work of the next number in its thread's share, or else in another's. Each
// number is still done once, so no result changes.
//
// Layout: `queues` has rows of QUEUE_ROW ints, too long to share a cache line. The first holds the
// number of threads, the next how many shares are used up, and one for each share how many of its
// groups are taken. The ids of the shares' threads follow. The backend owns it.
#include "dialect.cl"

#ifdef BODIES_APART
#define QUEUE_ROW 32
// A FUNCTION cannot know the number that was taken. If one asks, the build fails, and is
// made again without the queues.
#undef GROUP
#define GROUP taken_

// A thread is known by the place of its stack, and owns the first share that it has found free.
FUNCTION int own_share(volatile GLOBAL int* owners, int threads) {
    int share = 0;
    const int id = (int)((size_t)&share >> 16 & INT_MAX);
    for (; share < threads - 1; share++) {
        if (!owners[share]) atomic_cmpxchg(owners + share, 0, id);
        if (abs(owners[share] - id) <= 1) break;
    }
    return share;
}

BODY int take_group(volatile GLOBAL int* queues, int group, int groups) {
    const int threads = queues[0];
    if (groups < threads) return group;
    volatile GLOBAL int *used_up = queues + QUEUE_ROW, *taken = used_up + QUEUE_ROW;
    const int own = own_share(taken + threads * QUEUE_ROW, threads);
    for (int share = own;; share = (share + 1) % threads) {
        const int begin = (i64)groups * share / threads, end = (i64)groups * (share + 1) / threads;
        const int number = begin + atomic_inc(taken + share * QUEUE_ROW);
        if (number >= end) continue;
        // Nobody is looking once the last is taken, so that clears up for the next launch.
        if (number == end - 1 && atomic_inc(used_up) == threads - 1)
            for (int row = 0; row <= threads; row++) used_up[row * QUEUE_ROW] = 0;
        return number;
    }
}
#endif
