/* A fused elementwise loop. formulas.py fills in the three places written in capitals. */
word KERNEL(const word *args) {
    const word rows = args[0], columns = args[1], planes = args[2];
    for (word plane = 0; plane < planes; plane++) {
        PER_PLANE
        for (word row = 0; row < rows; row++) {
            PER_ROW
            INDEPENDENT
            for (word column = 0; column < columns; column++) {
                PER_ELEMENT
            }
        }
    }
    return 0;
}
