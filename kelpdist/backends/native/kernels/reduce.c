/* Reduces [outer, length, inner] over its middle axis, from START, by COMBINE, in the type TOTAL. */
word KERNEL(const word *args) {
    enum { LANES = sizeof(T) == 1 ? 256 : 32, BLOCK = 512 };
    const T *x = (const T *)args[0];
    T *result = (T *)args[1];
    const word outer = args[2], length = args[3], inner = args[4];
    TOTAL totals[BLOCK];

    for (word o = 0; o < outer; o++, x += length * inner, result += inner) {
        if (inner == 1) {
            /* Several running totals side by side, which the compiler keeps in vectors. */
            TOTAL total = START;
            word i = 0;
            if (length >= 2 * LANES) {
                TOTAL lanes[LANES];
                for (int l = 0; l < LANES; l++) lanes[l] = START;
                for (; i + LANES <= length; i += LANES)
                    _Pragma("GCC unroll 1")
                    for (int l = 0; l < LANES; l++) lanes[l] = COMBINE(lanes[l], x[i + l]);
                for (int l = 0; l < LANES; l++) total = COMBINE(total, lanes[l]);
            }
            for (; i < length; i++) total = COMBINE(total, x[i]);
            *result = total;
            continue;
        }
        for (word first = 0; first < inner; first += BLOCK) {
            const word width = inner - first < BLOCK ? inner - first : BLOCK;
            for (word j = 0; j < width; j++) totals[j] = START;
            for (word i = 0; i < length; i++) {
                const T *row = x + i * inner + first;
                for (word j = 0; j < width; j++) totals[j] = COMBINE(totals[j], row[j]);
            }
            for (word j = 0; j < width; j++) result[first + j] = totals[j];
        }
    }
    return 0;
}
