/* Running sums along the middle axis of [outer, length, inner], in the type TOTAL. */
word KERNEL(const word *args) {
    const T *x = (const T *)args[0];
    T *sums = (T *)args[1];
    const word outer = args[2], length = args[3], inner = args[4];
    const word exclusive = args[5], reverse = args[6];
    TOTAL totals[64];
    for (word o = 0; o < outer; o++)
        for (word first = 0; first < inner; first += 64) {
            const word columns = SMALLER(inner - first, 64);
            for (word j = 0; j < columns; j++) totals[j] = 0;
            for (word step = 0; step < length; step++) {
                const word at = (o * length + (reverse ? length - 1 - step : step)) * inner + first;
                for (word j = 0; j < columns; j++) {
                    const TOTAL before = totals[j];
                    totals[j] += x[at + j];
                    sums[at + j] = exclusive ? before : totals[j];
                }
            }
        }
    return 0;
}
