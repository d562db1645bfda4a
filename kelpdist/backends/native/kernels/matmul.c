/* Batched GEMM: C = A B for each plane, divided among the threads by planes, columns and rows. An
 * operand's two words are its strides. */
#include "gemm.h"

/* Fewer multiplications than this are not worth a thread's while. */
enum { SMALLEST_TASK = 1 << 17 };

typedef struct {
    word m, n, k, row_parts, column_parts;
    const word *stack;
} Product;

INLINE Matrix matrix_of(const word *stack, int k, word plane) {
    return (Matrix){PLANE(T, stack, k, plane), DOWN(stack, k), ACROSS(stack, k)};
}

/* Where a part begins. The last takes the remainder, so that none is thin enough to be multiplied
 * by another method than the whole would be: the number of threads changes no bit. */
INLINE word edge(word part, word parts, word total, word unit) {
    return part == parts ? total : total / unit * part / parts * unit;
}

static void multiply_part(const void *job, word task, word thread) {
    const Product p = *(const Product *)job;
    const word column = task % p.column_parts, row = task / p.column_parts % p.row_parts;
    const word plane = task / p.column_parts / p.row_parts;
    const word i = edge(row, p.row_parts, p.m, STRIP / 2);
    const word j = edge(column, p.column_parts, p.n, PANEL);
    multiply(edge(row + 1, p.row_parts, p.m, STRIP / 2) - i,
             edge(column + 1, p.column_parts, p.n, PANEL) - j, p.k,
             from(matrix_of(p.stack, 0, plane), i, 0), from(matrix_of(p.stack, 1, plane), 0, j),
             from(matrix_of(p.stack, 2, plane), i, j), 0);
}

word KERNEL(const word *args) {
    ThreadPool pool = *(const ThreadPool *)args;
    Product p = {args[2], args[3], args[4], 1, 1, args + 6};
    const word planes = args[5];
    /* With few rows the time goes into reading B. */
    const word work = planes * LARGER(p.m, 8) * p.n * p.k;
    pool.threads = LARGER(SMALLER(pool.threads, work / SMALLEST_TASK), 1);

    /* Cutting the rows makes each part pack the same B, so the columns go first. */
    for (word wanted = CEILING(pool.threads, planes), factor = 2; wanted > 1; factor++)
        for (; wanted % factor == 0; wanted /= factor) {
            const word rows = p.m / p.row_parts, columns = p.n / p.column_parts;
            const int rows_suffice = rows / factor >= STRIP / 2;
            if (columns / factor >= PANEL && (2 * columns >= rows || !rows_suffice))
                p.column_parts *= factor;
            else if (rows_suffice)
                p.row_parts *= factor;
        }
    /* Where it costs nothing, smaller tasks let a fast thread relieve a slow one. */
    for (int halved = 0; pool.threads > 1 && halved < 3 && p.n / p.column_parts >= 256; halved++)
        p.column_parts *= 2;
    parallel_for(pool, planes * p.row_parts * p.column_parts, multiply_part, &p);
    return 0;
}
