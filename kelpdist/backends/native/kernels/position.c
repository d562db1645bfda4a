/* Argmax and argmin: along the middle axis of [outer, length, inner], the position of the first
 * element that no other BEATS, or of the first NaN. */
word KERNEL(const word *args) {
    const T *x = (const T *)args[0];
    int64_t *result = (int64_t *)args[1];
    const word outer = args[2], length = args[3], inner = args[4];
    for (word o = 0; o < outer; o++)
        for (word j = 0; j < inner; j++) {
            const T *line = x + o * length * inner + j;
            word best = 0;
            for (word i = 1; i < length && line[best * inner] == line[best * inner]; i++) {
                const T value = line[i * inner];
                if (value BEATS line[best * inner] || value != value) best = i;
            }
            result[o * inner + j] = best;
        }
    return 0;
}
