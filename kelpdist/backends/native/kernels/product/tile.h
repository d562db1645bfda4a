/* Takes register tiles of C through one block of their sums. */

/* One block's share of C = A B. The stack of sums between blocks has a level each `level` elements,
 * and `stack` is the level above its top. In a level, tile follows tile. Only the last block writes
 * C, which may have any strides. */
typedef struct {
    Block block;
    Matrix a, b, c;
    T *stack;
    word level, is_last;
    Prefetch *next;
} Step;

#define EACH_SUM \
    UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < vectors; j++)
#define SAVED_SUM(tile) VECTOR_AT((tile) + (i * vectors + j) * LANES)

OUTLINED void copy_tile(word m, word n, const T *tile, word pitch, Matrix c) {
    if (c.across == 1)
        for (word i = 0; i < m; i++)
            for (word j = 0; j < n; j++) c.at[i * c.down + j] = tile[i * pitch + j];
    else
        for (word j = 0; j < n; j++)
            ROLLED for (word i = 0; i < m; i++) *from(c, i, j).at = tile[i * pitch + j];
}

/* How a tile reads its operands: as they are, rounding them, or also transposing B. */
enum { PLAINLY, ROUNDING, TRANSPOSING };

/* As `extend_chains`, for operands that were not packed. */
INLINE void extend_chains_rounding(const int rows, const int vectors, word depth, Matrix a,
                                   const T *b, word b_down, vector sums[][TILE_VECTORS]) {
    for (; depth; depth--, a.at += a.across, b += b_down) {
        vector row[TILE_VECTORS], factors[TILE_ROWS];
        UNROLLED for (int j = 0; j < vectors; j++) row[j] = rounded_at(b + j * LANES);
        UNROLLED for (int i = 0; i < rows; i++) factors[i] = rounded(splat(a.at[i * a.down]));
        EACH_SUM sums[i][j] = multiply_add(factors[i], row[j], sums[i][j]);
    }
}

/* The tile of `n` columns at these addresses. */
INLINE void sum_tile(const int rows, const int vectors, const int reading, const Step *step, word n,
                     Matrix a, const T *b, T *c, T *saved) {
    const int size = rows * vectors * LANES;
    const word b_down = step->b.down, c_down = step->c.down;
    const int writes_c = step->is_last && n == vectors * LANES && step->c.across == 1;
    T stack[BLOCK_LEVELS * TILE_ROWS * PANEL] __attribute__((aligned(64))), *top = stack;
    vector sums[TILE_ROWS][TILE_VECTORS];
    if (writes_c) prefetch_tile(rows, vectors, c, c_down);
    EACH_SUM sums[i][j] = (vector){0};
    if (step->block.resumes) EACH_SUM sums[i][j] = SAVED_SUM(saved);
    for (const Chain *chain = step->block.chains;;) {
        const word terms = chain->terms;
        if (rows == TILE_ROWS) prefetch_burst(step->next);
        if (reading == TRANSPOSING)
            extend_chains_across(rows, vectors, n, terms, step->block.first + (b - step->b.at), a,
                                 b, step->b.across, sums);
        else if (reading == ROUNDING)
            extend_chains_rounding(rows, vectors, terms, a, b, b_down, sums);
        else
            extend_chains(rows, vectors, terms, a, b, b_down, sums);
        ROLLED for (int merges = chain->merges; merges; merges--) {
            top -= size;
            EACH_SUM sums[i][j] += SAVED_SUM(top);
        }
        if (++chain == step->block.end) break;
        EACH_SUM SAVED_SUM(top) = sums[i][j], sums[i][j] = (vector){0};
        top += size, a.at += terms * a.across, b += terms * b_down;
    }
    ROLLED for (word merges = step->block.merges; merges; merges--) {
        saved -= step->level;
        EACH_SUM sums[i][j] += SAVED_SUM(saved);
    }
    if (writes_c) {
        EACH_SUM VECTOR_AT(c + i * c_down + j * LANES) = sums[i][j];
        return;
    }
    if (step->is_last) saved = stack;
    EACH_SUM SAVED_SUM(saved) = sums[i][j];
    if (step->is_last)
        copy_tile(rows, n, saved, vectors * LANES, (Matrix){c, c_down, step->c.across});
}

/* Up to a tile's rows. B's panels are as for `multiply_panels`. */
INLINE void sum_tiles(const int rows, const int reading, const Step *step, word n, Matrix a, T *c,
                      T *saved) {
    const T *b = step->b.at;
    for (; n > (TILE_VECTORS > 2 ? 2 : 1) * LANES; n -= PANEL) {
        sum_tile(rows, TILE_VECTORS, reading, step, SMALLER(n, PANEL), a, b, c, saved);
        b += step->b.across, c += PANEL * step->c.across, saved += rows * PANEL;
    }
    if (n > LANES)
        sum_tile(rows, 2, reading, step, n, a, b, c, saved);
    else if (n > 0)
        sum_tile(rows, 1, reading, step, n, a, b, c, saved);
}

INLINE word whole_panels(word n) { return CEILING(n, PANEL) * PANEL; }

/* The `m` rows from `row` on, whose part of A is `a`. */
OUTLINED void sum_rows_of_tiles(const Step *step, word row, word m, word n, Matrix a) {
    for (word rows; m; m -= rows, row += rows, a = from(a, rows, 0)) {
        T *c = from(step->c, row, 0).at, *saved = step->stack + row * whole_panels(n);
        switch (rows = rows_of_next_tile(m)) {
            case TILE_ROWS: sum_tiles(TILE_ROWS, PLAINLY, step, n, a, c, saved); break;
            case 4: sum_tiles(4, PLAINLY, step, n, a, c, saved); break;
            case 2: sum_tiles(2, PLAINLY, step, n, a, c, saved); break;
            default: sum_tiles(1, PLAINLY, step, n, a, c, saved);
        }
    }
}
