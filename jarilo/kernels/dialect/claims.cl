// Keeps a kernel's data on one core from launch to launch, for the programs that include this.
//
// PoCL gives a launch's first groups to whichever thread comes first, so half of the time a core
// gets the data that lies in another's cache. Here the groups are cut into a share for each thread,
// and a group does the work of the next number in its thread's share, or else in another's. Each
// number is still done once, so no result changes.
//
// Layout: `claims` has rows of CLAIMS_ROW ints, too long to share a cache line. The first holds the
// number of threads, the next how many shares are used up, and one for each share how many of its
// groups are taken. The ids of the shares' threads follow. The backend owns it.
#include "dialect.cl"

#ifdef BODIES_APART
#define CLAIMS_ROW 32
// A FUNCTION cannot know the claim. If one asks, the build fails, and is made again without claims.
#undef GROUP
#define GROUP claimed_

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

BODY int claim_group(volatile GLOBAL int* claims, int group, int groups) {
    const int threads = claims[0];
    if (groups < threads) return group;
    volatile GLOBAL int *used_up = claims + CLAIMS_ROW, *taken = used_up + CLAIMS_ROW;
    const int own = own_share(taken + threads * CLAIMS_ROW, threads);
    for (int share = own;; share = (share + 1) % threads) {
        const int begin = (i64)groups * share / threads, end = (i64)groups * (share + 1) / threads;
        const int claimed = begin + atomic_inc(taken + share * CLAIMS_ROW);
        if (claimed >= end) continue;
        // Nobody is looking once the last is taken, so that clears up for the next launch.
        if (claimed == end - 1 && atomic_inc(used_up) == threads - 1)
            for (int row = 0; row <= threads; row++) used_up[row * CLAIMS_ROW] = 0;
        return claimed;
    }
}
#endif
