/* table[o, indices[i], :] += rows[o, i, :], into zeros of [outer, length, inner].
 * The `+ 0` is for a sum that underflows, which must not be -0 (see ops/rows.py). */
word KERNEL(const word *args) {
    const T *rows = (const T *)args[0];
    const int64_t *indices = (const int64_t *)args[1];
    T *table = (T *)args[2];
    const word outer = args[3], length = args[4], inner = args[5], count = args[6];
    if (any_outside(indices, count, length)) return 1;
    __builtin_memset(table, 0, outer * length * inner * sizeof(T));
    for (word o = 0; o < outer; o++, table += length * inner)
        for (word i = 0; i < count; i++, rows += inner) {
            T *target = table + indices[i] * inner;
            INDEPENDENT
            for (word j = 0; j < inner; j++) target[j] = target[j] + rows[j] + 0;
        }
    return 0;
}
