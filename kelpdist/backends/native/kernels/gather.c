/* rows[o, i, :] = table[o, indices[i], :], for a table of [outer, length, inner]. */
word KERNEL(const word *args) {
    const T *table = (const T *)args[0];
    const int64_t *indices = (const int64_t *)args[1];
    T *rows = (T *)args[2];
    const word outer = args[3], length = args[4], inner = args[5], count = args[6];
    if (any_outside(indices, count, length)) return 1;
    for (word o = 0; o < outer; o++, table += length * inner)
        for (word i = 0; i < count; i++, rows += inner) {
            prefetch_row(table + id_ahead(indices, i, count) * inner, inner * sizeof(T));
            __builtin_memcpy(rows, table + indices[i] * inner, inner * sizeof(T));
        }
    return 0;
}
