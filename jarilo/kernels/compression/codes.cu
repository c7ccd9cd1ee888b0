// How CUDA spells the words of codes.inc: the bits of a realv. It follows bits.cu.
typedef real_bits bitsv;
#define bitsv_of(x) bits_of(x)
#define realv_of(bits) real_of(bits)
#define to_bitsv(x) ((real_bits)(x))
#define one_if(condition) ((int)(condition))
