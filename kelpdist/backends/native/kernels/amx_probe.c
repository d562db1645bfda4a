/* Returns what can compute AMX's products here: its instructions, else their model, else 0.
 * The instructions must give the model's bits, since a job may have processors of both kinds. */
#include "simd.h"
#include "bfloat16.h"

#if HAS_AVX512_BF16
#include "amx.h"

#if defined(__AMX_BF16__) && defined(__linux__)
/* Linux saves the registers only for a process that has asked. */
static int is_permitted(void) {
    enum { ARCH_PRCTL = 158, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    word result = ARCH_PRCTL;
    __asm__ volatile("syscall" : "+a"(result) : "D"((word)REQUEST_PERMISSION), "S"((word)TILE_DATA)
                     : "rcx", "r11", "memory");
    return result == 0;
}

static int matches_the_model(void) {
    /* Magnitudes from 2^-7 to 2^9 and both signs, so that sums round and their order shows. */
    AmxTile tiles[3], got;
    uint32_t state = 1;
    for (int at = 0; at < 3 * AMX_ROWS; at++) {
        lane_bits bits;
        for (int lane = 0; lane < LANES; lane++)
            bits[lane] = (state = state * 1664525 + 1013904223) & 0x87ff87ff;
        tiles[at / AMX_ROWS].rows[at % AMX_ROWS] = (vector)(bits + 0x3c003c00);
    }
    amx_begin();
    AMX_LOAD(0, (T *)&tiles[0], LANES);
    AMX_LOAD(1, (T *)&tiles[1], LANES);
    AMX_LOAD(2, (T *)&tiles[2], LANES);
    AMX_MULTIPLY(0, 1, 2);
    AMX_STORE(0, (T *)&got, LANES);
    amx_end();
    model_multiply(tiles, tiles + 1, tiles + 2);
    return !__builtin_memcmp(&got, tiles, sizeof got);
}

word KERNEL(const word *args) {
    return is_permitted() && matches_the_model() ? AMX_INSTRUCTIONS : AMX_MODEL;
}
#else
word KERNEL(const word *args) { return AMX_MODEL; }
#endif
#else
word KERNEL(const word *args) { return 0; }
#endif
