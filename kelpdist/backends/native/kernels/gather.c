/* rows[o, i, :] = table[o, indices[o, i], :], for a table of [outer, length, inner]. The indices
 * of each `o` begin `pitch` after those of the one before; with a pitch of 0, all have the same. */
typedef struct {
    const char *table;
    const int64_t *indices;
    char *rows;
    word outer, length, inner, count, pitch;
} KERNEL_Gather;

/* A call of memcpy costs more than a short row does, so that is copied in pieces of a fixed size,
 * of which the last may overlap the one before. A `piece` of 0 leaves the row to memcpy. */
INLINE void KERNEL_copy_rows(KERNEL_Gather g, word piece) {
    const word bytes = g.inner * sizeof(T);
    const int is_cached = g.length * bytes <= 1 << 16;
    for (word o = 0; o < g.outer; o++, g.table += g.length * bytes, g.indices += g.pitch)
        for (word i = 0; i < g.count; i++, g.rows += bytes) {
            if (!is_cached) prefetch_row(g.table + id_ahead(g.indices, i, g.count) * bytes, bytes);
            const char *row = g.table + g.indices[i] * bytes;
            if (!piece) {
                __builtin_memcpy(g.rows, row, bytes);
                continue;
            }
            for (word at = 0; at < bytes - piece; at += piece)
                __builtin_memcpy(g.rows + at, row + at, piece);
            __builtin_memcpy(g.rows + bytes - piece, row + bytes - piece, piece);
        }
}

word KERNEL(const word *args) {
    const KERNEL_Gather g = *(const KERNEL_Gather *)args;
    const word bytes = g.inner * sizeof(T);
    if (any_outside(g.indices, (g.outer - 1) * g.pitch + g.count, g.length)) return 1;
    if (bytes > 512) KERNEL_copy_rows(g, 0);
    else if (bytes >= 64) KERNEL_copy_rows(g, 64);
    else if (bytes >= 16) KERNEL_copy_rows(g, 16);
    else KERNEL_copy_rows(g, sizeof(T));
    return 0;
}
