/* result[i] = scores[i, labels[i]]. */
word KERNEL(const word *args) {
    const T *scores = (const T *)args[0];
    const int64_t *labels = (const int64_t *)args[1];
    T *result = (T *)args[2];
    const word rows = args[3], classes = args[4];
    if (any_outside(labels, rows, classes)) return 1;
    for (word i = 0; i < rows; i++) result[i] = scores[i * classes + labels[i]];
    return 0;
}
