/* The two inner loops of a reduction, from START, by COMBINE, in the type TOTAL. */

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
