/* Transposes a square of vectors in registers. It needs simd.h. */

/* Shuffles are cheapest within 16 bytes, which hold this many lanes. */
enum { NEAR_LANES = 16 / sizeof(T) };

/* Which lane of two vectors, laid end to end, goes to `lane` of their low or high mix. Near lanes
 * are interleaved. Far ones change places in runs of `distance`. */
INLINE int mixed_lane(int lane, int distance, int high) {
    if (distance < NEAR_LANES)
        return lane % 2 * LANES + lane / NEAR_LANES * NEAR_LANES + high * NEAR_LANES / 2 +
               lane % NEAR_LANES / 2;
    return (lane & distance ? LANES + lane - distance : lane) + high * distance;
}

INLINE vector mix(vector a, vector b, const int distance, const int high) {
#ifdef __clang__
    vector mixed;
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
        const int source = mixed_lane(lane, distance, high);
        mixed[lane] = source < LANES ? a[source % LANES] : b[source % LANES];
    }
    return mixed;
#else
    __auto_type sources = (vector){0} != 0; /* Integers as wide as T. */
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        sources[lane] = mixed_lane(lane, distance, high);
    return __builtin_shuffle(a, b, sources);
#endif
}

INLINE void mix_rows(vector square[LANES], const int distance) {
    UNROLLED for (int i = 0; i < LANES; i++)
        if (distance < LANES && !(i & distance)) {
            const vector a = square[i], b = square[i + distance];
            square[i] = mix(a, b, distance, 0), square[i + distance] = mix(a, b, distance, 1);
        }
}

INLINE void transpose_square(vector square[LANES]) {
    mix_rows(square, 8), mix_rows(square, 4), mix_rows(square, 2), mix_rows(square, 1);
}
