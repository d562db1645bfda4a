/* A GEMM that finds A's elements through two lists of offsets, so that the patches of an image need
 * no im2col copy (compare Dukhan, "The Indirect Convolution Algorithm", 2019). */
#include "gemm.h"

#if BFLOAT16
#include "pack_rounded.h"
#define pack_operand pack_rounded_panels
#else
#define pack_operand pack_panels
#endif

enum { MOST_STEPS = 384 };
/* Where a sum is cut decides its bits, so it is cut between pairs whether or not they are used. */
enum { TERMS_TOGETHER = BFLOAT16 ? 2 : 1 };

/* Element (i, k) is `at[rows[i] + steps[k]]`. */
typedef struct {
    const T *at;
    const word *rows, *steps;
} Indirect;

/* Memory that will be needed next. It is fetched meanwhile, `pace` bytes at each step. */
typedef struct {
    const char *at;
    word pace;
} Prefetch;

INLINE Prefetch no_prefetch(const void *cached) { return (Prefetch){cached, 0}; }

INLINE word whole_panels(word n) { return CEILING(n, PANEL) * PANEL; }

INLINE void add_step(const int rows, const int vectors, vector sums[TILE_ROWS][TILE_VECTORS],
                     const T *starts[TILE_ROWS], word step, const T *b) {
    vector row[TILE_VECTORS];
    UNROLLED for (int j = 0; j < vectors; j++) row[j] = VECTOR_AT(b + j * LANES);
    UNROLLED for (int i = 0; i < rows; i++) add_multiple(vectors, starts[i] + step, row, sums[i]);
}

/* As `tile` in gemm.h, of which only m rows and n columns are kept. */
INLINE void indirect_tile(const int rows, const int vectors, word m, word n, word depth,
                          Indirect a, const T *b, word b_down, T *c, word c_down, int add,
                          Prefetch *prefetch) {
    vector sums[TILE_ROWS][TILE_VECTORS] = {0};
    const T *starts[TILE_ROWS];
    UNROLLED for (int i = 0; i < rows; i++) starts[i] = a.at + a.rows[i < m ? i : 0];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors * LANES; j += 64 / sizeof(T))
            __builtin_prefetch(c + i * c_down + j + LANES - 1, 1);
    const word *step = a.steps, *end = a.steps + depth, pace = 4 * prefetch->pace;
    const char *next = prefetch->at;
    if (vectors == TILE_VECTORS)
        for (const word *last = end - depth % 4; step < last; next += pace) {
            __builtin_prefetch(next);
            UNROLLED for (int k = 0; k < 4; k++, b += b_down)
                add_step(rows, vectors, sums, starts, *step++, b);
        }
    ROLLED for (; step < end; b += b_down) add_step(rows, vectors, sums, starts, *step++, b);
    prefetch->at = next;
    if (m >= rows && n >= vectors * LANES) {
        UNROLLED for (int i = 0; i < rows; i++, c += c_down)
            UNROLLED for (int j = 0; j < vectors; j++) {
                if (add) sums[i][j] += VECTOR_AT(c + j * LANES);
                VECTOR_AT(c + j * LANES) = sums[i][j];
            }
        return;
    }
    T edge[TILE_ROWS][PANEL];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) VECTOR_AT(edge[i] + j * LANES) = sums[i][j];
    n = SMALLER(n, vectors * LANES);
    ROLLED for (int i = 0; i < SMALLER(m, rows); i++, c += c_down)
        ROLLED for (word j = 0; j < n; j++) c[j] = add ? c[j] + edge[i][j] : edge[i][j];
}

INLINE void indirect_tiles(const int rows, word m, word n, word depth, Indirect a, Matrix b,
                           Matrix c, int add, Prefetch *prefetch) {
    for (; n > 0; n -= PANEL, b.at += b.across, c.at += PANEL)
        if (n <= LANES)
            indirect_tile(rows, 1, m, n, depth, a, b.at, b.down, c.at, c.down, add, prefetch);
        else if (n <= 2 * LANES && TILE_VECTORS > 2)
            indirect_tile(rows, 2, m, n, depth, a, b.at, b.down, c.at, c.down, add, prefetch);
        else
            indirect_tile(rows, TILE_VECTORS, m, n, depth, a, b.at, b.down, c.at, c.down, add,
                          prefetch);
}

/* C = A B, or C += A B, for B in panels. They are taken as many at a time as stay in the cache. */
OUTLINED void multiply_indirect(word m, word n, word depth, Indirect a, Matrix b, Matrix c,
                                int add, Prefetch prefetch) {
    const word most_width = even_part(n, BLOCK_OF_B / depth, PANEL);
    for (word j = 0; j < n; j += most_width, b.at += most_width / PANEL * b.across)
        for (word i = 0, rows; i < m; i += rows) {
            const word left = m - i, width = SMALLER(most_width, n - j);
            const Indirect strip = {a.at, a.rows + i, a.steps};
            const Matrix sums = from(c, i, j);
            if (left <= 4 || (left > TILE_ROWS && left <= 8))
                indirect_tiles(rows = 4, left, width, depth, strip, b, sums, add, &prefetch);
            else
                indirect_tiles(rows = TILE_ROWS, left, width, depth, strip, b, sums, add,
                               &prefetch);
        }
}
