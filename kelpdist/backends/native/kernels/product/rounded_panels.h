/* As panels.h, but both operands are packed, and rounded to bfloat16 on the way. */
#include "pack_rounded.h"
#if AMX
#include "product/amx_tiles.h"
#endif

/* A block whose chains count packed elements. A pair never joins two chains, so the terms are
 * packed in runs, each of which ends with an odd chain or with the block. */
typedef struct {
    Chain chains[MAX_DEPTH];
    uint16_t runs[MAX_DEPTH + 1]; /* Their terms, and then 0. */
    word depth;
} PackedBlock;

#define EACH_RUN(packed, terms, k, at)                                      \
    for (word run = 0, k = 0, at = 0, terms; (terms = (packed)->runs[run]); \
         run++, k += terms, at += packed_length(terms))

static void plan_packing(const Block *block, PackedBlock *packed) {
    uint16_t *run = packed->runs;
    *run = packed->depth = 0;
    for (word i = 0; i < block->end - block->chains; i++) {
        const Chain chain = block->chains[i];
        packed->chains[i] = (Chain){packed_length(chain.terms), chain.merges};
        packed->depth += packed->chains[i].terms, *run += chain.terms;
        if (chain.terms % TERMS) *++run = 0;
    }
    if (*run) *++run = 0;
}

/* Up to a strip of A's rows. */
static Matrix pack_a(const PackedBlock *packed, word m, Matrix a, T *copy) {
    EACH_RUN(packed, terms, k, at) {
        if (a.across == 1)
            pack_rows(m, terms, from(a, 0, k), copy + at, packed->depth, -0.0f);
        else
            pack_columns(m, terms, transposed(from(a, 0, k)), (Matrix){copy + at * STRIP, STRIP},
                         -0.0f);
    }
    return a.across == 1 ? (Matrix){copy, packed->depth, 1} : (Matrix){copy, 1, STRIP};
}

static void block_by_panels(const void *job, const Block *block) {
    const Product *p = &((const Part *)job)->product;
    const word chains = block->end - block->chains;
    T copy[STRIP * MAX_DEPTH] __attribute__((aligned(64)));
    PackedBlock packed;
    plan_packing(block, &packed);
    Prefetch next = {0};
    Step step = step_of(p, block, &next);
    step.block.chains = packed.chains, step.block.end = packed.chains + chains;

    const Matrix panels = {p->scratch + p->room, PANEL, PANEL * packed.depth};
    EACH_RUN(&packed, terms, k, at)
        pack_columns(p->n, terms, from(step.b, k, 0), from(panels, at, 0), 0);
    step.b = panels;
    for (word i = 0; i < p->m; i += STRIP) {
        const word m = SMALLER(STRIP, p->m - i), next_m = SMALLER(STRIP, p->m - i - m);
        const word bursts = m / TILE_ROWS * chains * CEILING(p->n, PANEL);
        if (next_m)
            next = plan_prefetch(from(step.a, i + m, 0), next_m, block->terms, bursts);
        else
            next = next_block_of_b(job, block, bursts);
        const Matrix a = pack_a(&packed, m, from(step.a, i, 0), copy);
#if AMX
        sum_rows_on_amx(&step, i, m, p->n, packed.depth, a);
#else
        sum_rows_of_tiles(&step, i, m, p->n, a);
#endif
    }
}

/* A bound on the packed elements of a block. Only the last chain of a leaf can be odd. */
INLINE word deepest_block(Sum sum) {
    const word terms = longest_block(sum, MAX_DEPTH);
    const word shortest_leaf = CEILING(SMALLER(sum.rows, sum.leaf), 2) * sum.terms_a_row;
    return PAIRS ? (terms + CEILING(terms, shortest_leaf)) / 2 : terms;
}

OUTLINED void multiply_by_panels(Product p) {
    for_each_block_of_b(p, deepest_block(p.sum), block_by_panels);
}
