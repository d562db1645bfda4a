/* table[o, indices[o, i], :] takes in rows[o, i, :] by COMBINE, in a table of [outer, length, inner]
 * that begins as START. The `pitch` is that of gather.c.
 * The `+ 0` is for a sum that underflows, which must not be -0 (see ops/rows.py), and for a maximum
 * of both zeros. */
word KERNEL(const word *args) {
    const T *rows = (const T *)args[0];
    const int64_t *indices = (const int64_t *)args[1];
    T *table = (T *)args[2];
    const word outer = args[3], length = args[4], inner = args[5], count = args[6], pitch = args[7];
    if (any_outside(indices, (outer - 1) * pitch + count, length)) return 1;
    for (word o = 0; o < outer; o++, table += length * inner, indices += pitch) {
        for (word j = 0; j < length * inner; j++) table[j] = START;
        for (word i = 0; i < count; i++, rows += inner) {
            T *target = table + indices[i] * inner;
            INDEPENDENT
            for (word j = 0; j < inner; j++) target[j] = COMBINE(target[j], rows[j]) + 0;
        }
    }
    return 0;
}
