/* Returns whether AVX512-BF16 is there, has the bits of two fused multiply-adds, and is faster than
 * those. A processor may have it and run it at a fraction of their rate. */
#include "simd.h"
#include "bfloat16.h"

#if HAS_AVX512_BF16
enum { CHAINS = 24, STEPS = 200, TRIES = 9 };

/* The fewest clock ticks that independent chains took. */
INLINE uint64_t ticks(const int pairs) {
    uint64_t fewest = UINT64_MAX;
    for (int attempt = 0; attempt < TRIES; attempt++) {
        vector sums[CHAINS] = {0}, zero = {0};
        const uint64_t start = __builtin_ia32_rdtsc();
        for (int step = 0; step < STEPS; step++)
            _Pragma("GCC unroll 24") for (int i = 0; i < CHAINS; i++) {
                sums[i] = (pairs ? multiply_add_pairs : multiply_add)(zero, zero, sums[i]);
                __asm__ volatile("" : "+v"(sums[i]));
            }
        const uint64_t taken = __builtin_ia32_rdtsc() - start;
        fewest = SMALLER(fewest, taken);
    }
    return fewest;
}

word KERNEL(const word *args) {
    /* 1 + 2^-24 is a tie. Any other order, or one rounding for both terms, ends above 1 + 2^-23. */
    const vector terms = pair_lanes(splat(0x1p-24f), splat(0x1p-23f));
    const vector sum = multiply_add_pairs(terms, pair_lanes(splat(1), splat(1)), splat(1));
    return sum[0] == 1 + 0x1p-23f && 2 * ticks(1) < 3 * ticks(0);
}
#else
word KERNEL(const word *args) { return 0; }
#endif
