/* table[ids[i], :] = rows[i, :] among zeros, where ids[i] is no padding. */
word KERNEL(const word *args) {
    const T *rows = (const T *)args[0];
    const int64_t *ids = (const int64_t *)args[1];
    T *table = (T *)args[2];
    const word count = args[3], width = args[4], length = args[5];
    __builtin_memset(table, 0, length * width * sizeof(T));
    for (word i = 0; i < count; i++)
        if (ids[i] >= 0)
            __builtin_memcpy(table + ids[i] * width, rows + i * width, width * sizeof(T));
    return 0;
}
