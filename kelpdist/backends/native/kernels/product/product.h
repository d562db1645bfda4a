/* A product for one thread, and how it is cut into parts and blocks. */
#include "gemm.h"
#include "product/across.h"
#include "product/order.h"
#include "product/prefetch.h"
#include "product/tile.h"

enum {
    MAX_DEPTH = 512,
    PACKED_B = 288 * 1024 / sizeof(T),
    TALL = 256,
    FEW_LEVELS = 6, /* A stack of so many fits beside twice as much of B. */
    STRIP = 48, /* The rows of a transposed A that are copied together: whole cache lines. */
};

/* One stride of A and one of B is 1. A thread has `room` elements at `scratch` to itself. */
typedef struct {
    word m, n;
    Sum sum;
    Matrix a, b, c;
    T *scratch;
    word room;
    word streams_b; /* Whether A has few rows and B is in no cache, so memory sets the pace. */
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

/* `work` packs B at the end of the scratch space, a block of at most `depth` elements a column at a
 * time. The stack has the rest. */
INLINE void for_each_block_of_b(Product p, word depth, BlockFunction *work) {
    const word levels = stack_levels(p.sum, MAX_DEPTH);
    /* Cores with AVX-512 have room for a wider block, which spares a tall A half of its passes. */
    const int is_wide = VECTOR_BYTES == 64 && !BFLOAT16 && p.m >= TALL && levels <= FEW_LEVELS;
    const word packed = is_wide ? 2 * PACKED_B : PACKED_B;
    const word width = even_part(p.n, packed / depth, PANEL);
    p.room -= packed;
    const word height = levels ? even_part(p.m, p.room / levels / whole_panels(width), STRIP) : p.m;
    for (word j = 0; j < p.n; j += width)
        for (word i = 0; i < p.m; i += height) {
            const word next_width = i + height < p.m ? 0 : SMALLER(width, p.n - j - width);
            const Part part = {part_of(p, i, j, height, width), next_width};
            for_each_block(p.sum, MAX_DEPTH, work, &part);
        }
}
