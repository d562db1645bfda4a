/* rows[i, :] = table[ids[i], :], where ids[i] is no padding. */
word KERNEL(const word *args) {
    const T *table = (const T *)args[0];
    const int64_t *ids = (const int64_t *)args[1];
    T *rows = (T *)args[2];
    const word count = args[3], width = args[4];
    for (word i = 0; i < count; i++) {
        if (ids[i] < 0) continue;
        prefetch_row(table + id_ahead(ids, i, count) * width, width * sizeof(T));
        __builtin_memcpy(rows + i * width, table + ids[i] * width, width * sizeof(T));
    }
    return 0;
}
