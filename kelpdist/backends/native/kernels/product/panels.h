/* The usual method: B is packed into panels, and so is a transposed A. */

static void block_by_panels(const void *job, const Block *block) {
    const Product *p = &((const Part *)job)->product;
    const word depth = block->terms, chains = (block->end - block->chains) * CEILING(p->n, PANEL);
    T copy[STRIP * MAX_DEPTH] __attribute__((aligned(64)));
    Prefetch next = {0};
    Step step = step_of(p, block, &next);
    step.b = pack_panels(p->n, depth, step.b, p->scratch + p->room);
    word i = 0;
    for (; step.a.across != 1 && p->n > PANEL && i + STRIP <= p->m; i += STRIP) {
        for (word k = 0; k < depth; k++)
            UNROLLED for (int row = 0; row < STRIP; row += TILE_ROWS)
                __builtin_memcpy(copy + row * depth + k * TILE_ROWS, from(step.a, i + row, k).at,
                                 TILE_ROWS * sizeof(T));
        if (i + STRIP < p->m)
            next = plan_prefetch(from(step.a, i + STRIP, 0), SMALLER(STRIP, p->m - i - STRIP),
                                 depth, STRIP / TILE_ROWS * chains);
        else
            next = next_block_of_b(job, block, STRIP / TILE_ROWS * chains);
        for (word row = 0; row < STRIP; row += TILE_ROWS)
            sum_rows_of_tiles(&step, i + row, TILE_ROWS, p->n,
                              (Matrix){copy + row * depth, 1, TILE_ROWS});
    }
    next = next_block_of_b(job, block, (p->m - i) / TILE_ROWS * chains);
    sum_rows_of_tiles(&step, i, p->m - i, p->n, from(step.a, i, 0));
}

OUTLINED void multiply_by_panels(Product p) {
    for_each_block_of_b(p, longest_block(p.sum, MAX_DEPTH), block_by_panels);
}
