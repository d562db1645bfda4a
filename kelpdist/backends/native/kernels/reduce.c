/* Reduces [outer, length, inner] over its middle axis, from START, by COMBINE, in the type TOTAL.
 *
 * A split reduction does that in stages. A task's first block OPENs a row of running totals, and
 * its later blocks RESUME it. CLOSE then combines `outer` such rows, which are `length` apart. */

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

word KERNEL(const word *args) {
    enum { WHOLE, OPEN, RESUME, CLOSE, BLOCK = 512 };
    const T *x = (const T *)args[0];
    T *result = (T *)args[1];
    const word outer = args[2], length = args[3], inner = args[4], stage = args[5];
    TOTAL totals[BLOCK];

    if (stage == OPEN || stage == RESUME) {
        TOTAL *running = (TOTAL *)result;
        for (word j = 0; stage == OPEN && j < inner; j++) running[j] = START;
        if (inner == 1)
            *running = KERNEL_line(x, length, *running);
        else
            KERNEL_columns(x, length, inner, inner, running);
    } else if (stage == CLOSE) {
        const TOTAL *running = (const TOTAL *)x;
        for (word first = 0; first < inner; first += BLOCK) {
            const word width = SMALLER(inner - first, BLOCK);
            for (word j = 0; j < width; j++) totals[j] = START;
            for (word o = 0; o < outer; o++)
                for (word j = 0; j < width; j++)
                    totals[j] = COMBINE(totals[j], running[o * length + first + j]);
            for (word j = 0; j < width; j++) result[first + j] = totals[j];
        }
    } else if (inner == 1) {
        for (word o = 0; o < outer; o++) result[o] = KERNEL_line(x + o * length, length, START);
    } else {
        for (word o = 0; o < outer; o++, x += length * inner, result += inner)
            for (word first = 0; first < inner; first += BLOCK) {
                const word width = SMALLER(inner - first, BLOCK);
                for (word j = 0; j < width; j++) totals[j] = START;
                KERNEL_columns(x + first, length, inner, width, totals);
                for (word j = 0; j < width; j++) result[first + j] = totals[j];
            }
    }
    return 0;
}
