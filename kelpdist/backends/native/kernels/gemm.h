/* GEMM on one thread, with packed panels and a register-tile microkernel (Goto and van de Geijn,
 * "Anatomy of High-Performance Matrix Multiplication", 2008).
 *
 * A tile of C stays in registers while a few rows of A, in the first-level cache, are multiplied by
 * a panel of B's columns, which streams from the second. */
#include "simd.h"

#include "bfloat16.h"
#include "matrix.h"
#include "transpose.h"

#if VECTOR_BYTES == 64
enum { TILE_ROWS = 8, TILE_VECTORS = 3 };
#elif defined(__aarch64__)
enum { TILE_ROWS = 6, TILE_VECTORS = 4 };
#else
enum { TILE_ROWS = 6, TILE_VECTORS = 2 };
#endif
enum { PANEL = TILE_VECTORS * LANES, BLOCK_OF_B = 128 * 1024 / sizeof(T) };

INLINE void prefetch_tile(const int rows, const int vectors, const T *c, word c_down) {
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors * LANES; j += 64 / sizeof(T))
            __builtin_prefetch(c + i * c_down + j + LANES - 1, 1);
}

/* Adds an element of A times a row of B's panel to a row of a tile's sums. */
INLINE void add_multiple(const int vectors, const T *at, const vector *row, vector *sums) {
#if VECTOR_BYTES == 64 && !PAIRS
    /* For a single vector, a broadcast of its own would take longer than the multiplication. */
    if (vectors == 1 && sizeof(T) == 4) {
        __asm__("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sums[0]) : "v"(row[0]), "m"(*at));
        return;
    }
#endif
    const vector factor = SPLAT_PACKED(at);
    UNROLLED for (int j = 0; j < vectors; j++)
        sums[j] = multiply_add_packed(factor, row[j], sums[j]);
}

/* Adds `depth` terms to each of a tile's sums, by one fused multiply-add after another. */
INLINE void extend_chains(const int rows, const int vectors, word depth, Matrix a, const T *b,
                          word b_down, vector sums[][TILE_VECTORS]) {
    /* Each four rows share a pointer, and strides are in bytes. Left to itself, gcc runs out of
     * integer registers, and builds the loop a second time for strides of one. */
    const word down = a.down * sizeof(T), across = a.across * sizeof(T);
    const char *upper = (const char *)a.at, *lower = upper + 4 * down;
    _Pragma("GCC unroll 2")
    for (; depth; depth--, upper += across, lower += across) {
        vector row[TILE_VECTORS];
        __asm__("" : "+r"(upper));
        if (rows > 4) __asm__("" : "+r"(lower));
        UNROLLED for (int j = 0; j < vectors; j++) row[j] = VECTOR_AT(b + j * LANES);
        UNROLLED for (int i = 0; i < rows; i++) {
            const T *factor = (const T *)((i < 4 ? upper : lower) + i % 4 * down);
            add_multiple(vectors, factor, row, sums[i]);
        }
        b = (const T *)((const char *)b + b_down * sizeof(T));
    }
}

INLINE void tile(const int rows, const int vectors, word depth, Matrix a, const T *b, word b_down,
                 T *c, word c_down, int add) {
    vector sums[TILE_ROWS][TILE_VECTORS] = {0};
    prefetch_tile(rows, vectors, c, c_down);
    extend_chains(rows, vectors, depth, a, b, b_down, sums);
    UNROLLED for (int i = 0; i < rows; i++, c += c_down)
        UNROLLED for (int j = 0; j < vectors; j++) {
            if (add) sums[i][j] += VECTOR_AT(c + j * LANES);
            VECTOR_AT(c + j * LANES) = sums[i][j];
        }
}

/* Up to a tile's rows of C = A B, or C += A B. B's panels are `b.across` elements apart, and a last
 * one that is not full must be readable to the end of a vector. */
INLINE void tiles(const int rows, word n, word depth, Matrix a, Matrix b, Matrix c, int add) {
    for (; n >= PANEL; n -= PANEL, b.at += b.across, c.at += PANEL)
        tile(rows, TILE_VECTORS, depth, a, b.at, b.down, c.at, c.down, add);
    if (!n) return;
    T edge[TILE_ROWS][PANEL];
    const int fits = n == LANES || n == 2 * LANES;
    const Matrix target = fits ? c : (Matrix){edge[0], PANEL, 1};
    if (n <= LANES)
        tile(rows, 1, depth, a, b.at, b.down, target.at, target.down, fits && add);
    else if (n <= 2 * LANES && TILE_VECTORS > 2)
        tile(rows, 2, depth, a, b.at, b.down, target.at, target.down, fits && add);
    else
        tile(rows, TILE_VECTORS, depth, a, b.at, b.down, edge[0], PANEL, 0);
    if (fits) return;
    _Pragma("GCC unroll 1")
    for (int i = 0; i < rows; i++, c.at += c.down)
        for (word j = 0; j < n; j++) c.at[j] = add ? c.at[j] + edge[i][j] : edge[i][j];
}

/* A tile of two rows is bound by latency, so 6 and 2 are better done as 4 and 4. */
INLINE word rows_of_next_tile(word m) {
    return m >= TILE_ROWS && m != TILE_ROWS + 2 ? TILE_ROWS : m >= 4 ? 4 : m >= 2 ? 2 : 1;
}

/* As `tiles`, for any number of rows. */
OUTLINED void multiply_panels(word m, word n, word depth, Matrix a, Matrix b, Matrix c, int add) {
    for (word rows; m; m -= rows, a = from(a, rows, 0), c = from(c, rows, 0))
        switch (rows = rows_of_next_tile(m)) {
            case TILE_ROWS: tiles(TILE_ROWS, n, depth, a, b, c, add); break;
            case 4: tiles(4, n, depth, a, b, c, add); break;
            case 2: tiles(2, n, depth, a, b, c, add); break;
            default: tiles(1, n, depth, a, b, c, add);
        }
}

/* Copies B, of which either stride is 1, into panels. The last is filled up with zeros. */
OUTLINED Matrix pack_panels(word n, word depth, Matrix b, T *panels) {
    const word whole = b.across == 1 ? n / PANEL * PANEL : n / LANES * LANES;
    if (b.across == 1)
        for (word k = 0; k < depth; k++)
            for (word j = 0; j < whole; j += PANEL) {
                __builtin_prefetch(b.at + (k + 4) * b.down + j);
                UNROLLED for (int v = 0; v < PANEL; v += LANES)
                    VECTOR_AT(panels + j * depth + k * PANEL + v) = VECTOR_AT(from(b, k, j + v).at);
            }
    else
        for (word j = 0; j < whole; j += LANES) {
            T *target = panels + j / PANEL * PANEL * depth + j % PANEL;
            const T *source = from(b, 0, j).at;
            word k = 0;
            for (; k + LANES <= depth; k += LANES) {
                vector square[LANES];
                UNROLLED for (int l = 0; l < LANES; l++) {
                    __builtin_prefetch(source + (LANES + l) * b.across + k);
                    square[l] = VECTOR_AT(source + l * b.across + k);
                }
                transpose_square(square);
                UNROLLED for (int l = 0; l < LANES; l++)
                    VECTOR_AT(target + (k + l) * PANEL) = square[l];
            }
            for (; k < depth; k++)
                ROLLED for (int l = 0; l < LANES; l++)
                    target[k * PANEL + l] = source[l * b.across + k];
        }
    const word last = n / PANEL * PANEL;
    for (word k = 0; k < depth && last < n; k++) {
        T *target = panels + last * depth + k * PANEL;
        UNROLLED for (int v = 0; v < PANEL; v += LANES)
            if (last + v >= whole) VECTOR_AT(target + v) = (vector){0};
        for (word j = whole; j < n; j++) target[j - last] = *from(b, k, j).at;
    }
    return (Matrix){panels, PANEL, PANEL * depth};
}

/* The length that cuts `total` into the fewest, nearly equal multiples of `unit` within `limit`. */
INLINE word even_part(word total, word limit, word unit) {
    if (total <= limit / unit * unit) return total;
    const word units = CEILING(total, unit);
    return CEILING(units, CEILING(units, limit / unit)) * unit;
}
