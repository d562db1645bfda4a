/* sums[places[i], :] += rows[i / repeats, :], with no pass to clear the sums first. */
word KERNEL(const word *args) {
    const T *rows = (const T *)args[0];
    const int64_t *places = (const int64_t *)args[1], *firsts = (const int64_t *)args[2];
    T *sums = (T *)args[3];
    const word count = args[4], width = args[5], repeats = args[6];
    for (word i = 0; i < count; rows += width)
        for (const word end = i + repeats; i < end; i++) {
            if (places[i] < 0) continue;
            T *sum = sums + places[i] * width;
            if (firsts[places[i]] == i) {
                INDEPENDENT
                for (word j = 0; j < width; j++) sum[j] = 0 + rows[j];
            } else {
                INDEPENDENT
                for (word j = 0; j < width; j++) sum[j] += rows[j];
            }
        }
    return 0;
}
