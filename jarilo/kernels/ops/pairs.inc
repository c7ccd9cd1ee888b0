// add_product(a, b, sums): one step of a product's depth.
//
// Defines: IN_PAIRS, if each float of a and b stands for two of bfloat16. That takes AVX512-BF16.
#ifdef IN_PAIRS
// Runtimes take these CPUs for older ones, so the compiler's own word for it does not build.
FUNCTION realv add_product(realv a, realv b, realv sums) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}
#else
#define add_product MAD
#endif
