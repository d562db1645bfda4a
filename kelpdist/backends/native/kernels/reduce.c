/* Reduces [outer, length, inner] over its middle axis, from START, by COMBINE, in the type TOTAL.
 *
 * Where the order does not matter, a split reduction does that in stages.
 * A task's first block OPENs a row of running totals, and its later blocks RESUME it. CLOSE then
 * combines `outer` such rows, which are `length` apart. */

word KERNEL(const word *args) {
    enum { WHOLE, OPEN, RESUME, CLOSE, BLOCK = 512 };
    const T *x = (const T *)args[0];
    T *result = (T *)args[1];
    const word outer = args[2], length = args[3], inner = args[4], stage = args[5];
    const int of_numbers = args[6]; /* Not just any `inner` of 1, which may be a rank's share. */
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
            for (word j = 0; j < width; j++) result[first + j] = FINISH(totals[j]);
        }
    } else if (of_numbers) {
        for (word o = 0; o < outer; o++)
            result[o] = FINISH(KERNEL_line(x + o * length, length, START));
    } else {
        for (word o = 0; o < outer; o++, x += length * inner, result += inner)
            for (word first = 0; first < inner; first += BLOCK) {
                const word width = SMALLER(inner - first, BLOCK);
                for (word j = 0; j < width; j++) totals[j] = START;
                KERNEL_columns(x + first, length, inner, width, totals);
                for (word j = 0; j < width; j++) result[first + j] = FINISH(totals[j]);
            }
    }
    return 0;
}
