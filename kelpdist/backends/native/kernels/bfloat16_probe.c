/* Returns whether AVX512-BF16 is there, has the bits of two fused multiply-adds, and is faster than
 * those. A processor may have it and run it at a fraction of their rate. */
#include "simd.h"
#include "bfloat16.h"

#if HAS_AVX512_BF16
enum { CHAINS = 16, STEPS = 300, TRIES = 50 };

/* The clock ticks of independent chains. */
INLINE uint64_t ticks(const int pairs) {
    vector sums[CHAINS] = {0}, zero = {0};
    const uint64_t start = __builtin_ia32_rdtsc();
    for (int step = 0; step < STEPS; step++)
        UNROLLED for (int i = 0; i < CHAINS; i++) {
            sums[i] = (pairs ? multiply_add_pairs : multiply_add)(zero, zero, sums[i]);
            __asm__ volatile("" : "+v"(sums[i]));
        }
    return __builtin_ia32_rdtsc() - start;
}

/* Timed by turns, as the vector units take a while to wake up. */
static int pairs_are_faster(void) {
    uint64_t fewest[2] = {UINT64_MAX, UINT64_MAX};
    for (int turn = 0; turn < 2 * TRIES; turn++) {
        const uint64_t taken = turn % 2 ? ticks(1) : ticks(0);
        fewest[turn % 2] = SMALLER(fewest[turn % 2], taken);
    }
    return 2 * fewest[1] < 3 * fewest[0];
}

word KERNEL(const word *args) {
    /* 1 + 2^-24 is a tie. Any other order, or one rounding for both terms, ends above 1 + 2^-23. */
    const vector terms = pair_lanes(splat(0x1p-24f), splat(0x1p-23f));
    const vector sum = multiply_add_pairs(terms, pair_lanes(splat(1), splat(1)), splat(1));
    return sum[0] == 1 + 0x1p-23f && pairs_are_faster();
}
#else
word KERNEL(const word *args) { return 0; }
#endif
