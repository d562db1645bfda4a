/* Checks that the compiler rounds each operation as it is written. Returns a bit for each failure,
 * in the order of `_FAILURES` in toolchain.py, and above those whether there is FMA. */
#include "float_mode.h"

/* A library linked with -ffast-math changes the process's mode as it loads, just after this. */
static uint64_t mode_before_loading;
__attribute__((constructor(101))) static void note_mode(void) {
    mode_before_loading = GET_FLOAT_MODE();
}

#define OPAQUE(x) ({ volatile __auto_type held = (x); held; })
#define SAME_BITS(x, expected) (bits_of(OPAQUE(x)) == bits_of(expected))

word KERNEL(const word *args) {
    const uint64_t mode = GET_FLOAT_MODE();
    const int changes_mode = mode & ~mode_before_loading & FLUSH_SUBNORMALS ? 1 : 0;
    if (changes_mode) SET_FLOAT_MODE(mode_before_loading);

    const float one = OPAQUE(1.0f), large = OPAQUE(0x1p30f), near_one = OPAQUE(0x1.001p0f);
    const float zero = OPAQUE(0.0f), not_a_number = OPAQUE(from_bits(0x7fc00000));
    const int passes[] = {
        SAME_BITS((one + large) - large, 0.0f),
        SAME_BITS(near_one * near_one - one, 0x1p-11f),
        not_a_number != not_a_number && OPAQUE(one / zero) - OPAQUE(one / zero) != 0,
        bits_of(OPAQUE(-zero + 0.0f)) == 0,
        SAME_BITS(OPAQUE(5.0f) / 3, 0x1.aaaaaap0f) && SAME_BITS(log1p(OPAQUE(1e-8f)), 1e-8f)
            && (!HAS_FMA || SAME_BITS(exp(OPAQUE(-7.3f)), 0x1.622d44p-11f)),
        !changes_mode,
    };
    word report = 0;
    for (int k = 0; k < 6; k++) report |= !passes[k] << k;
    return report | HAS_FMA << 6;
}
