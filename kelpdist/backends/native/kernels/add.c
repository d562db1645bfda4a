/* sum = a + b, for the partials of an all-reduce. The sum may be one of the other two. */
word KERNEL(const word *args) {
    const T *a = (const T *)args[0], *b = (const T *)args[1];
    T *sum = (T *)args[2];
    const word count = args[3];
    INDEPENDENT for (word i = 0; i < count; i++) sum[i] = a[i] + b[i];
    return 0;
}
