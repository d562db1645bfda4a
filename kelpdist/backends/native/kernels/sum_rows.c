/* sums[k, :] adds up rows[i / repeats, :] for i = firsts[k], nexts[i] and so on, until -1. */
word KERNEL(const word *args) {
    const T *rows = (const T *)args[0];
    const int64_t *firsts = (const int64_t *)args[1], *nexts = (const int64_t *)args[2];
    T *sum = (T *)args[3];
    const word count = args[4], width = args[5], repeats = args[6];
    for (word k = 0; k < count; k++, sum += width) {
        if (firsts[k] < 0) continue;
        const T *row = rows + firsts[k] / repeats * width;
        INDEPENDENT for (word j = 0; j < width; j++) sum[j] = 0 + row[j];
        for (word i = nexts[firsts[k]]; i >= 0; i = nexts[i]) {
            row = rows + i / repeats * width;
            INDEPENDENT for (word j = 0; j < width; j++) sum[j] += row[j];
        }
    }
    return 0;
}
