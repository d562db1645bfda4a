/* A fused loop that also reduces its rows. It takes a few rows at a time through several passes,
 * and what one pass leaves for a later one stays in the first-level cache. Only the last pass
 * writes results, which may lie where an operand does. formulas.py fills in the capitals. */
word KERNEL(const word *args) {
    enum { MOST_ROWS = 16, ELEMENTS = 512 };
    const word rows = args[0], columns = args[1], planes = args[2];
    const word together = LARGER(SMALLER(ELEMENTS / columns, MOST_ROWS), 1);
    TEMPORARIES
    for (word plane = 0; plane < planes; plane++) {
        PER_PLANE
        for (word first = 0; first < rows; first += together) {
            const word count = SMALLER(rows - first, together);
            PASSES
        }
    }
    return 0;
}
