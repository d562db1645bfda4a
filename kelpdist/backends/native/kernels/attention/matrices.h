/* The small products and copies that attention is made of. It needs simd.h and transpose.h. */
#include "matrix.h"

INLINE Matrix by_rows(T *at, word pitch) { return (Matrix){at, pitch, 1}; }

INLINE word whole_vectors(word n) { return CEILING(n, LANES) * LANES; }

/* `factor` times the m x n matrix, in rows that zeros fill up to whole vectors. */
OUTLINED void pack(T *to, Matrix x, word m, word n, T factor) {
    const word vectorized = x.across == 1 ? n / LANES * LANES : 0, pitch = whole_vectors(n);
    for (word i = 0; i < m; i++, to += pitch, x.at += x.down) {
        for (word j = 0; j < vectorized; j += LANES)
            VECTOR_AT(to + j) = VECTOR_AT(x.at + j) * factor;
        ROLLED for (word j = vectorized; j < pitch; j++)
            to[j] = j < n ? x.at[j * x.across] * factor : 0;
    }
}

/* `factor` times the transpose of the m x n matrix. If it `pads`, then as for `pack`. */
OUTLINED void transpose(Matrix to, Matrix x, word m, word n, T factor, int pads) {
    for (word i = 0; i < m; i += LANES) {
        const word rows = SMALLER(m - i, LANES), written = pads ? LANES : rows;
        word j = 0;
        for (; x.across == 1 && written == LANES && j + LANES <= n; j += LANES) {
            vector square[LANES];
            UNROLLED for (int k = 0; k < LANES; k++) {
                square[k] = (vector){0};
                if (k < rows) square[k] = VECTOR_AT(from(x, i + k, j).at) * factor;
            }
            transpose_square(square);
            UNROLLED for (int k = 0; k < LANES; k++)
                VECTOR_AT(from(to, j + k, 0).at + i) = square[k];
        }
        for (; j < n; j++)
            ROLLED for (word k = 0; k < written; k++)
                from(to, j, 0).at[i + k] = k < rows ? *from(x, i + k, j).at * factor : 0;
    }
}

OUTLINED void clear(Matrix x, word m, word n) {
    for (word i = 0; i < m; i++, x.at += x.down) {
        word j = 0;
        for (; j + LANES <= n; j += LANES) {
            VECTOR_AT(x.at + j) = (vector){0};
            __asm__(""); /* Or it becomes a call of memset, which is slow for short rows. */
        }
        for (; j < n; j++) x.at[j] = 0;
    }
}

/* Two vectors of each of so many rows stay in registers. */
#if defined(__AVX512F__) || defined(__aarch64__)
enum { MOST_ROWS = 8 };
#else
enum { MOST_ROWS = 6 };
#endif

#define EACH_SUM \
    UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < vectors; j++)

OUTLINED void finish_edge(Matrix c, const T *sums, word m, word n, int adds) {
    for (word i = 0; i < m; i++, c.at += c.down, sums += LANES)
        ROLLED for (word j = 0; j < n; j++) c.at[j] = adds ? c.at[j] + sums[j] : sums[j];
}

INLINE void multiply_in_registers(const int rows, const int vectors, Matrix c, Matrix a, Matrix b,
                                  word n, word terms, int adds) {
    vector sums[MOST_ROWS][2];
    EACH_SUM sums[i][j] = (vector){0};
    ROLLED for (; terms; terms--, a.at += a.across, b.at += b.down)
        EACH_SUM sums[i][j] =
            multiply_add(splat(a.at[i * a.down]), VECTOR_AT(b.at + j * LANES), sums[i][j]);
    if (vectors == 1 && n < LANES) {
        vector edge[MOST_ROWS];
        EACH_SUM edge[i] = sums[i][j];
        finish_edge(c, (const T *)edge, rows, n, adds);
        return;
    }
    if (adds) EACH_SUM sums[i][j] += VECTOR_AT(c.at + i * c.down + j * LANES);
    EACH_SUM VECTOR_AT(c.at + i * c.down + j * LANES) = sums[i][j];
}

INLINE void multiply_rows(const int rows, Matrix c, Matrix a, Matrix b, word n, word terms,
                          int adds) {
    for (; n >= 2 * LANES; n -= 2 * LANES, b.at += 2 * LANES, c.at += 2 * LANES)
        multiply_in_registers(rows, 2, c, a, b, n, terms, adds);
    ROLLED for (; n > 0; n -= LANES, b.at += LANES, c.at += LANES)
        multiply_in_registers(rows, 1, c, a, b, n, terms, adds);
}

/* C = A B of m x n, or C += A B if it `adds`. A has any strides, and B's rows are whole vectors.
 * An element is one chain of multiply-adds, so neither its lane nor its neighbours change a bit. */
OUTLINED void multiply(Matrix c, Matrix a, Matrix b, word m, word n, word terms, int adds) {
    for (word rows; m; m -= rows, a = from(a, rows, 0), c = from(c, rows, 0))
        if (m >= MOST_ROWS && !(MOST_ROWS == 6 && m == 8)) /* Better 4 and 4 than 6, 1 and 1. */
            multiply_rows(rows = MOST_ROWS, c, a, b, n, terms, adds);
        else if (m >= 4)
            multiply_rows(rows = 4, c, a, b, n, terms, adds);
        else
            multiply_rows(rows = 1, c, a, b, n, terms, adds);
}
