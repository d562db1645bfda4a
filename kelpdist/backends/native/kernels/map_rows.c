/* A fused elementwise loop over some rows of an embedding table: like map.c with one plane, but a
 * table's row is the one that an id names. */
word KERNEL(const word *args) {
    const word rows = args[0], columns = args[1], plane = 0;
    const int64_t *ids = (const int64_t *)args[2];
    {
        PER_PLANE
        for (word row = 0; row < rows; row++) {
            const word id = ids[row], ahead = id_ahead(ids, row, rows);
            if (id < 0) continue;
            PER_ROW
            INDEPENDENT
            for (word column = 0; column < columns; column++) {
                PER_ELEMENT
            }
        }
    }
    return 0;
}
