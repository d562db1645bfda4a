/* How a product reads its operands: as they are, or with BFLOAT16 rounded to that format.
 *
 * With PAIRS as well, a packed element holds two rounded terms, and AVX512-BF16's vdpbf16ps adds
 * both. It is defined as two fused multiply-adds, that of the high half first. So the earlier term
 * goes in the high half, and a chain has the same bits with PAIRS as without. It needs simd.h. */
#ifndef BFLOAT16
#define BFLOAT16 0
#endif
#ifndef AMX
#define AMX 0
#endif
#ifndef PAIRS
#define PAIRS 0
#endif
#if defined(__AVX512BF16__) && defined(__AVX512BW__) && VECTOR_BYTES == 64
#define HAS_AVX512_BF16 1
#else
#define HAS_AVX512_BF16 0
#endif

enum { TERMS = PAIRS ? 2 : 1 }; /* In a packed element. */

INLINE word packed_length(word terms) { return CEILING(terms, TERMS); }

typedef uint32_t lane_bits __attribute__((vector_size(VECTOR_BYTES)));

#if HAS_AVX512_BF16
/* Rounds 32 numbers that follow each other, and pairs neighbours. */
INLINE vector pair_neighbours(vector first, vector second) {
    __asm__("vcvtne2ps2bf16 %0, %1, %0\n vprold $16, %0, %0" : "+v"(first) : "v"(second));
    return first;
}

/* Rounds two vectors, and pairs them lane by lane. */
INLINE vector pair_lanes(vector first, vector second) {
    const lane_bits lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    __asm__("vcvtne2ps2bf16 %0, %1, %0\n vpermw %0, %2, %0"
            : "+&v"(first) : "v"(second), "v"(lanes << 16 | lanes + 16));
    return first;
}

INLINE vector multiply_add_pairs(vector a, vector b, vector c) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
}
#endif

/* A pair is no number, so it must not pass through `splat`'s subtraction. */
#if PAIRS
typedef uint32_t __attribute__((may_alias)) pair_bits;
#define SPLAT_PACKED(address) ((vector)(*(const pair_bits *)(address) + (lane_bits){0}))
#define multiply_add_packed multiply_add_pairs
#else
#define SPLAT_PACKED(address) splat(*(const T *)(address))
#define multiply_add_packed multiply_add
#endif

/* To the nearest even. As in AVX512-BF16, a subnormal number becomes zero and a NaN stays one. */
INLINE vector rounded(vector x) {
#if !BFLOAT16
    return x;
#elif HAS_AVX512_BF16
    return pair_lanes(x, (vector){0});
#else
    const lane_bits bits = (lane_bits)x, nearest = bits + 0x7fff + (bits >> 16 & 1);
    const lane_bits is_nan = (lane_bits)(x != x), is_tiny = (lane_bits)((bits & 0x7f800000) == 0);
    return (vector)((nearest | is_nan) & (0xffff0000 ^ (is_tiny & 0x7fff0000)));
#endif
}

INLINE vector rounded_at(const T *address) { return rounded(VECTOR_AT(address)); }
