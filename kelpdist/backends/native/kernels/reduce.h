/* The two inner loops of a reduction, from START, by COMBINE, in the type TOTAL. */

#ifdef EXTREME_OF_FLOATS
/* Floats compare like these integers, of which compilers find the extreme without any branch. */
INLINE int32_t KERNEL_key(int32_t bits) { return bits ^ (int32_t)((uint32_t)(bits >> 31) >> 1); }

INLINE float KERNEL_line(const float *x, word length, float start) {
    const int32_t of_nan = COMBINE(INT32_MIN, INT32_MAX);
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

/* Takes rows into some totals, which stay in registers meanwhile. */
INLINE void KERNEL_strip(const int width, const T *restrict x, word rows, word down,
                         TOTAL *restrict totals) {
    TOTAL lanes[32];
    for (int l = 0; l < width; l++) lanes[l] = totals[l];
    for (word i = 0; i < rows; i++, x += down)
        _Pragma("GCC unroll 1")
        for (int l = 0; l < width; l++) lanes[l] = COMBINE(lanes[l], x[l]);
    for (int l = 0; l < width; l++) totals[l] = lanes[l];
}

/* Takes rows into the totals in order. Long rows go in bands, which the prefetcher can follow. */
static void KERNEL_columns(const T *restrict x, word rows, word down, word width,
                           TOTAL *restrict totals) {
    for (word band; rows; rows -= band, x += band * down) {
        band = SMALLER(rows, width > 64 ? 8 : 64);
        word j = 0;
        for (; j + 32 <= width; j += 32) KERNEL_strip(32, x + j, band, down, totals + j);
        if (j + 16 <= width) KERNEL_strip(16, x + j, band, down, totals + j), j += 16;
        for (word i = 0; j < width && i < band; i++)
            for (word l = j; l < width; l++) totals[l] = COMBINE(totals[l], x[i * down + l]);
    }
}
