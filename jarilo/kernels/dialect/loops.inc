// Loops that tell the compiler whether to unroll them.
//
// Only a loop that is unrolled keeps its arrays in registers. Any other builds faster if it is not.
#ifndef LOOPS
#define LOOPS

#define UNROLLED_FROM(i, begin, end) _Pragma("unroll") for (int i = (begin); i < (end); i++)
#define UNROLLED(i, count) UNROLLED_FROM(i, 0, count)
#define ROLLED_FROM(i, begin, end) _Pragma("unroll 1") for (int i = (begin); i < (end); i++)
#define ROLLED(i, count) ROLLED_FROM(i, 0, count)
#define ROLLED_BY(i, count, step) _Pragma("unroll 1") for (int i = 0; i < (count); i += (step))

#endif
