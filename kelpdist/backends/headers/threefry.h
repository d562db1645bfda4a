/* Threefry-2x32 with 20 rounds, bit for bit the same as `threefry` in ops/random.py. */

#ifdef __OPENCL_VERSION__
#define ROTATED(x, bits) rotate(x, (uint32_t)(bits))
#else
#define ROTATED(x, bits) (x << bits | x >> (32 - bits))
#endif

typedef struct {
    uint32_t a, b;
} random_bits;

INLINE random_bits one_round(random_bits x, int bits) {
    x.a += x.b;
    x.b = ROTATED(x.b, bits) ^ x.a;
    return x;
}

INLINE random_bits four_rounds(random_bits x, int block, uint32_t key_a, uint32_t key_b) {
    x = block % 2 ? one_round(one_round(one_round(one_round(x, 17), 29), 16), 24)
                  : one_round(one_round(one_round(one_round(x, 13), 15), 26), 6);
    x.a += key_a;
    x.b += key_b + block + 1;
    return x;
}

INLINE random_bits threefry(int64_t key, int64_t counter) {
    const uint32_t k0 = key, k1 = (uint64_t)key >> 32, k2 = k0 ^ k1 ^ 0x1BD11BDA;
    random_bits x = {(uint32_t)counter + k0, (uint32_t)((uint64_t)counter >> 32) + k1};
    x = four_rounds(x, 0, k1, k2);
    x = four_rounds(x, 1, k2, k0);
    x = four_rounds(x, 2, k0, k1);
    x = four_rounds(x, 3, k1, k2);
    return four_rounds(x, 4, k2, k0);
}

INLINE float uniform_float(int64_t key, int64_t position) {
    return (int32_t)(threefry(key, position).a >> 8) * 0x1p-24f;
}

#ifndef NO_FLOAT64
INLINE double uniform_double(int64_t key, int64_t position) {
    const random_bits x = threefry(key, position);
    return x.a * 0x1p-32 + (int32_t)(x.b >> 11) * 0x1p-53;
}
#endif
