/* The two inner loops of a reduction, from START, by COMBINE, in the type TOTAL. */

#ifdef EXTREME_OF_FLOATS
/* Floats compare like these integers, of which compilers find the extreme without any branch. */
INLINE int32_t KERNEL_key(int32_t bits) { return bits ^ (int32_t)((uint32_t)(bits >> 31) >> 1); }

INLINE float KERNEL_line(const float *x, word length, float start) {
    const int32_t of_nan = COMBINE(INT32_MIN, INT32_MAX);
    if (length < 8) { /* No vector would fill. */
        int32_t nan = -(start != start);
        for (word i = 0; i < length; i++) {
            start = (of_nan > 0 ? x[i] > start : x[i] < start) ? x[i] : start;
            nan |= -(x[i] != x[i]);
        }
        return from_bits(bits_of(start) | nan);
    }
    int32_t best = start != start ? of_nan : KERNEL_key(bits_of(start));
    for (word i = 0; i < length; i++) {
        const int32_t key = KERNEL_key(bits_of(x[i])), is_nan = -(x[i] != x[i]);
        best = COMBINE(best, (key & ~is_nan) | (of_nan & is_nan));
    }
    return from_bits(KERNEL_key(best));
}
#else
/* Several running totals side by side, which the compiler keeps in vectors. */
INLINE TOTAL KERNEL_line(const T *x, word length, TOTAL total) {
    enum { LANES = sizeof(T) == 1 ? 256 : 32 };
    word i = 0;
    if (length >= LANES) {
        TOTAL lanes[LANES];
        for (int l = 0; l < LANES; l++) lanes[l] = START;
        for (; i + LANES <= length; i += LANES)
            _Pragma("GCC unroll 1")
            for (int l = 0; l < LANES; l++) lanes[l] = COMBINE(lanes[l], x[i + l]);
        _Pragma("GCC unroll 8")
        for (int half = LANES / 2; half >= 4; half /= 2)
            _Pragma("GCC unroll 1")
            for (int l = 0; l < half; l++) lanes[l] = COMBINE(lanes[l], lanes[l + half]);
        for (int l = 0; l < 4; l++) total = COMBINE(total, lanes[l]);
    }
    for (; i < length; i++) total = COMBINE(total, x[i]);
    return total;
}
#endif

/* Takes rows into the totals in order, yet four at a time, which saves loads and stores. */
static void KERNEL_columns(const T *restrict x, word rows, word down, word width,
                           TOTAL *restrict totals) {
    for (; rows >= 4; rows -= 4, x += 4 * down)
        for (word j = 0; j < width; j++) {
            TOTAL total = totals[j];
            for (int i = 0; i < 4; i++) total = COMBINE(total, x[i * down + j]);
            totals[j] = total;
        }
    for (; rows; rows--, x += down)
        for (word j = 0; j < width; j++) totals[j] = COMBINE(totals[j], x[j]);
}
