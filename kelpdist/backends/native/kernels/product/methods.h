/* C = A B on one thread. The methods differ in how they read the operands, and not in any bit. */
#include "product/product.h"

#if BFLOAT16
#include "product/rounded_panels.h"
#else
#include "product/panels.h"
#endif

enum {
    FEW_ROWS = BFLOAT16 ? 2 : 16, /* Rounding B for each tile would cost more than packing it. */
    MIRRORED_ROWS = 32,
    /* Further pairs of rows find their strip of B in the cache, but would round it again. */
    STREAMED_ACROSS_ROWS = BFLOAT16 ? 2 : 8,
    ACROSS_COLUMNS = 16, /* Fewer chains of one row would wait for their own results. */
};

/* If B streams, each panel of a band fetches the one below it. */
static void block_in_place(const void *job, const Block *block) {
    const Product *p = job;
    const word width = p->streams_b ? PANEL : p->n, depth = block->terms;
    Step step = step_of(p, block, &(Prefetch){0});
    step.b.across = PANEL;
    for (word j = 0; j < p->n; j += width) {
        const word n = SMALLER(width, p->n - j);
        ROLLED for (word k = depth; p->streams_b && k < 2 * depth; k++)
            UNROLLED for (int v = 0; v < PANEL; v += 64 / sizeof(T))
                __builtin_prefetch(step.b.at + k * step.b.down + v, 0, 2);
        if (!BFLOAT16)
            sum_rows_of_tiles(&step, 0, p->m, n, step.a);
        else if (p->m == 1)
            sum_tiles(1, ROUNDING, &step, n, step.a, step.c.at, step.stack);
        else
            sum_tiles(2, ROUNDING, &step, n, step.a, step.c.at, step.stack);
        step.b.at += width, step.c.at += width * step.c.across, step.stack += p->m * width;
    }
}

/* For a few rows of A, B is not packed. It is read in bands thin enough for hardware prefetch. */
OUTLINED void multiply_in_place(Product p) {
    /* Only whole tiles, which are a panel, two vectors or one wide, stay within B. */
    const word whole = p.n / PANEL * PANEL + SMALLER(p.n % PANEL / LANES, 2) * LANES;
    const word band = p.m <= 2 || p.streams_b ? 8 : 32;
    const word levels = LARGER(stack_levels(p.sum, band), 1);
    const word width = even_part(whole, p.room / levels / p.m, PANEL);
    for (word j = 0; j < whole; j += width) {
        const Product part = part_of(p, 0, j, p.m, SMALLER(width, whole - j));
        for_each_block(p.sum, band, block_in_place, &part);
    }
    if (whole < p.n) multiply_by_panels(part_of(p, 0, whole, p.m, p.n));
}

static void block_across(const void *job, const Block *block) {
    const Product *p = job;
    const Step step = step_of(p, block, &(Prefetch){0});
    if (LANES < ACROSS_COLUMNS && p->n > LANES)
        sum_tile(1, 2, TRANSPOSING, &step, p->n, step.a, step.b.at, step.c.at, step.stack);
    else if (p->m == 1)
        sum_tile(1, 1, TRANSPOSING, &step, p->n, step.a, step.b.at, step.c.at, step.stack);
    else
        sum_tile(2, 1, TRANSPOSING, &step, p->n, step.a, step.b.at, step.c.at, step.stack);
}

/* A few rows, in pairs, times a transposed B, which is transposed back in registers. */
OUTLINED void multiply_across(Product p) {
    for (word j = 0, width; j < p.n; j += width) {
        width = LANES < ACROSS_COLUMNS && p.m == 1 && p.n - j >= 2 * LANES ? 2 * LANES : LANES;
        for (word i = 0; i < p.m; i += 2) {
            const Product part = part_of(p, i, j, 2, width);
            for_each_block(p.sum, LONGEST_BLOCK, block_across, &part);
        }
    }
}

/* Chains of one length that follow each other take a lane each. */
static void block_of_dot(const void *job, const Block *block) {
    const Product *p = job;
    const T *x = p->a.at + block->first, *y = p->b.at + block->first;
    T *top = p->scratch + block->height;
    for (const Chain *chain = block->chains; chain < block->end;) {
        const word terms = chain->terms;
        word runs = 1;
        while (runs < LANES && chain + runs < block->end && chain[runs].terms == terms) runs++;
        T values[LANES];
        dot_chains(runs, terms, x, y, values);
        ROLLED for (word l = 0; l < runs; l++, chain++) {
            T total = values[l];
            ROLLED for (int merges = chain->merges; merges; merges--) total += *--top;
            *top++ = total;
        }
        x += runs * terms, y += runs * terms;
    }
    ROLLED for (word merges = block->merges; merges; merges--, top--) top[-2] += top[-1];
    if (is_last(block, p->sum)) *p->c.at = top[-1];
}

/* Dot products that are too few to fill the lanes. */
OUTLINED void multiply_by_dots(Product p) {
    for (word i = 0; i < p.m; i++)
        for (word j = 0; j < p.n; j++) {
            const Product part = part_of(p, i, j, 1, 1);
            for_each_block(p.sum, LONGEST_BLOCK, block_of_dot, &part);
        }
}

/* For k > 0. */
OUTLINED void multiply(Product p) {
    const word k = p.sum.terms;
    /* AMX has an order of its own, and no row's bits may depend on the number of rows. */
    if (AMX) return multiply_by_panels(p);
    if (p.n <= 2 && p.m > p.n && (p.a.across == 1 || p.m >= LANES)) p = mirrored(p);
    const word dots = p.m * p.n, are_few = dots == 1 || 2 * dots < SMALLER(k / SPAN, LANES);
    if (are_few && p.a.across == 1 && p.b.down == 1)
        multiply_by_dots(p);
    else if (p.m <= (p.streams_b ? STREAMED_ACROSS_ROWS : 2) && p.b.down == 1)
        multiply_across(p);
    else if (p.m <= FEW_ROWS && p.b.across == 1 && p.n >= LANES)
        multiply_in_place(p);
    else if (p.m <= MIRRORED_ROWS && p.b.across != 1 && k >= 4 * p.m)
        multiply_by_panels(mirrored(p)); /* Packing B would cost as much as multiplying by it. */
    else
        multiply_by_panels(p);
}
