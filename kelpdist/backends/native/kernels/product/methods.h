/* C = A B on one thread. The methods differ in how they read the operands, and not in any bit. */
#include "gemm.h"
#include "product/across.h"
#include "product/order.h"
#include "product/prefetch.h"
#include "product/tile.h"

enum {
    MAX_DEPTH = 512,
    PACKED_B = 288 * 1024 / sizeof(T),
    STRIP = 48, /* The rows of a transposed A that are copied together: whole cache lines. */
    FEW_ROWS = 16,
    MIRRORED_ROWS = 32,
    ACROSS_COLUMNS = 16, /* Fewer chains of one row would wait for their own results. */
};

/* One stride of A and one of B is 1. A thread has `room` elements at `scratch` to itself. */
typedef struct {
    word m, n;
    Sum sum;
    Matrix a, b, c;
    T *scratch;
    word room;
} Product;

INLINE Product part_of(Product p, word row, word column, word m, word n) {
    p.m = SMALLER(m, p.m - row), p.n = SMALLER(n, p.n - column);
    p.a = from(p.a, row, 0), p.b = from(p.b, 0, column), p.c = from(p.c, row, column);
    return p;
}

/* The product whose result is the transpose. */
INLINE Product mirrored(Product p) {
    return (Product){p.n, p.m, p.sum, transposed(p.b), transposed(p.a), transposed(p.c),
                     p.scratch, p.room};
}

INLINE Step step_of(const Product *p, const Block *block, Prefetch *next) {
    const word level = p->m * whole_panels(p->n);
    return (Step){*block, from(p->a, 0, block->first), from(p->b, block->first, 0), p->c,
                  p->scratch + block->height * level, level, is_last(block, p->sum), next};
}

/* A part of a product, and the width of the part to its right if that comes next. */
typedef struct {
    Product product;
    word next_width;
} Part;

static Prefetch next_block_of_b(const Part *part, const Block *block, word bursts) {
    const Product *p = &part->product;
    const word next = block->first + block->terms, left = p->sum.first + p->sum.terms - next;
    if (left) return plan_prefetch(from(p->b, next, 0), SMALLER(left, MAX_DEPTH), p->n, bursts);
    if (part->next_width <= 0) return (Prefetch){0};
    return plan_prefetch(from(p->b, p->sum.first, p->n), SMALLER(p->sum.terms, MAX_DEPTH),
                         part->next_width, bursts);
}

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

/* B is packed, a block at a time, at the end of the scratch space. The stack has the rest. */
OUTLINED void multiply_by_panels(Product p) {
    p.room -= PACKED_B;
    const word levels = stack_levels(p.sum, MAX_DEPTH);
    const word width = even_part(p.n, PACKED_B / longest_block(p.sum, MAX_DEPTH), PANEL);
    const word height = levels ? even_part(p.m, p.room / levels / whole_panels(width), STRIP) : p.m;
    for (word j = 0; j < p.n; j += width)
        for (word i = 0; i < p.m; i += height) {
            const word next_width = i + height < p.m ? 0 : SMALLER(width, p.n - j - width);
            const Part part = {part_of(p, i, j, height, width), next_width};
            for_each_block(p.sum, MAX_DEPTH, block_by_panels, &part);
        }
}

static void block_in_place(const void *job, const Block *block) {
    const Product *p = job;
    Step step = step_of(p, block, &(Prefetch){0});
    step.b.across = PANEL;
    sum_rows_of_tiles(&step, 0, p->m, p->n, step.a);
}

/* For a few rows of A, B is not packed. It is read in bands thin enough for hardware prefetch. */
OUTLINED void multiply_in_place(Product p) {
    /* Only whole tiles, which are a panel, two vectors or one wide, stay within B. */
    const word whole = p.n / PANEL * PANEL + SMALLER(p.n % PANEL / LANES, 2) * LANES;
    const word band = p.m <= 2 ? 8 : 32;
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
        sum_tile(1, 2, 1, &step, p->n, step.a, step.b.at, step.c.at, step.stack);
    else if (p->m == 1)
        sum_tile(1, 1, 1, &step, p->n, step.a, step.b.at, step.c.at, step.stack);
    else
        sum_tile(2, 1, 1, &step, p->n, step.a, step.b.at, step.c.at, step.stack);
}

/* A row or two times a transposed B, which is transposed back in registers. */
OUTLINED void multiply_across(Product p) {
    for (word j = 0, width; j < p.n; j += width) {
        width = LANES < ACROSS_COLUMNS && p.m == 1 && p.n - j >= 2 * LANES ? 2 * LANES : LANES;
        const Product part = part_of(p, 0, j, p.m, width);
        for_each_block(p.sum, LONGEST_BLOCK, block_across, &part);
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
    if (p.n <= 2 && p.m > p.n && (p.a.across == 1 || p.m >= LANES)) p = mirrored(p);
    const word dots = p.m * p.n, are_few = dots == 1 || 2 * dots < SMALLER(k / SPAN, LANES);
    if (are_few && p.a.across == 1 && p.b.down == 1)
        multiply_by_dots(p);
    else if (p.m <= 2 && p.b.down == 1)
        multiply_across(p);
    else if (p.m <= FEW_ROWS && p.b.across == 1 && p.n >= LANES)
        multiply_in_place(p);
    else if (p.m <= MIRRORED_ROWS && p.b.across != 1 && k >= 4 * p.m)
        multiply_by_panels(mirrored(p)); /* Packing B would cost as much as multiplying by it. */
    else
        multiply_by_panels(p);
}
