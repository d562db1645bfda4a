/* Copies the labels, if all are in range. */
word KERNEL(const word *args) {
    const int64_t *labels = (const int64_t *)args[0];
    const word classes = *(const int64_t *)args[1], count = args[3];
    if (any_outside(labels, count, classes)) return 1;
    __builtin_memcpy((int64_t *)args[2], labels, count * sizeof *labels);
    return 0;
}
