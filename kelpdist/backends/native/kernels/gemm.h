/* GEMM on one thread, with packed panels and a register-tile microkernel (Goto and van de Geijn,
 * "Anatomy of High-Performance Matrix Multiplication", 2008).
 *
 * A tile of C stays in registers while a few rows of A, in the first-level cache, are multiplied by
 * a panel of B's columns, which streams from the second. `multiply` skips the packing for thin
 * matrices. */
#include "simd.h"

#if VECTOR_BYTES == 64
enum { TILE_ROWS = 8, TILE_VECTORS = 3 };
#elif defined(__aarch64__)
enum { TILE_ROWS = 6, TILE_VECTORS = 4 };
#else
enum { TILE_ROWS = 6, TILE_VECTORS = 2 };
#endif
enum {
    PANEL = TILE_VECTORS * LANES,
    MAX_DEPTH = 256,
    BLOCK_OF_B = 128 * 1024 / sizeof(T),
    STRIP = 48, /* The rows of a transposed A that are copied together: whole cache lines. */
    FEW_ROWS = 16,
    MIRRORED_ROWS = 32,
    LONGEST_BANDED_SUM = 4096, /* Beyond it, adding band after band would round too often. */
};

typedef struct {
    T *at;
    word down, across;
} Matrix;

INLINE Matrix from(Matrix x, word row, word column) {
    return (Matrix){x.at + row * x.down + column * x.across, x.down, x.across};
}

INLINE Matrix transposed(Matrix x) { return (Matrix){x.at, x.across, x.down}; }

INLINE void tile(const int rows, const int vectors, word depth, Matrix a, const T *b, word b_down,
                 T *c, word c_down, int add) {
    vector sums[TILE_ROWS][TILE_VECTORS] = {0};
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors * LANES; j += 64 / sizeof(T))
            __builtin_prefetch(c + i * c_down + j + LANES - 1, 1);
    _Pragma("GCC unroll 2")
    for (word k = 0; k < depth; k++, a.at += a.across, b += b_down) {
        vector row[TILE_VECTORS];
        UNROLLED for (int j = 0; j < vectors; j++) row[j] = VECTOR_AT(b + j * LANES);
        UNROLLED for (int i = 0; i < rows; i++) {
            const vector factor = splat(a.at[i * a.down]);
            UNROLLED for (int j = 0; j < vectors; j++)
                sums[i][j] = multiply_add(factor, row[j], sums[i][j]);
        }
    }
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
    if (n <= LANES)
        tile(rows, 1, depth, a, b.at, b.down, edge[0], PANEL, 0);
    else if (n <= 2 * LANES && TILE_VECTORS > 2)
        tile(rows, 2, depth, a, b.at, b.down, edge[0], PANEL, 0);
    else
        tile(rows, TILE_VECTORS, depth, a, b.at, b.down, edge[0], PANEL, 0);
    _Pragma("GCC unroll 1")
    for (int i = 0; i < rows; i++, c.at += c.down)
        for (word j = 0; j < n; j++) c.at[j] = add ? c.at[j] + edge[i][j] : edge[i][j];
}

/* The same for any number of rows. */
OUTLINED void multiply_panels(word m, word n, word depth, Matrix a, Matrix b, Matrix c, int add) {
    for (word rows; m; m -= rows, a = from(a, rows, 0), c = from(c, rows, 0)) {
        /* A tile of two rows is bound by latency, so 6 and 2 are better done as 4 and 4. */
        if (m >= TILE_ROWS && m != TILE_ROWS + 2)
            tiles(rows = TILE_ROWS, n, depth, a, b, c, add);
        else if (m >= 4)
            tiles(rows = 4, n, depth, a, b, c, add);
        else if (m >= 2)
            tiles(rows = 2, n, depth, a, b, c, add);
        else
            tiles(rows = 1, n, depth, a, b, c, add);
    }
}

/* Four rows of four become four columns. */
typedef T four __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T)), may_alias));
INLINE void transpose_four(const T *x, word x_down, T *y, word y_down) {
    four r[4];
    UNROLLED for (int i = 0; i < 4; i++) r[i] = *(const four *)(x + i * x_down);
    UNROLLED for (int pass = 0; pass < 2; pass++) {
        const four a = r[0], b = r[1], c = r[2], d = r[3];
        r[0] = (four){a[0], c[0], a[1], c[1]}, r[1] = (four){a[2], c[2], a[3], c[3]};
        r[2] = (four){b[0], d[0], b[1], d[1]}, r[3] = (four){b[2], d[2], b[3], d[3]};
    }
    UNROLLED for (int i = 0; i < 4; i++) *(four *)(y + i * y_down) = r[i];
}

/* Copies B, of which either stride is 1, into panels. The last is filled up with zeros. */
OUTLINED Matrix pack_panels(word n, word depth, Matrix b, T *panels) {
    const word whole = n / PANEL * PANEL;
    if (b.across == 1)
        for (word k = 0; k < depth; k++)
            for (word j = 0; j < whole; j += PANEL) {
                __builtin_prefetch(b.at + (k + 4) * b.down + j);
                UNROLLED for (int v = 0; v < PANEL; v += LANES)
                    VECTOR_AT(panels + j * depth + k * PANEL + v) = VECTOR_AT(from(b, k, j + v).at);
            }
    else
        for (word j = 0; j < whole; j += 4) {
            T *target = panels + j / PANEL * PANEL * depth + j % PANEL;
            const T *source = from(b, 0, j).at;
            word k = 0;
            for (; k + 4 <= depth; k += 4) {
                __builtin_prefetch(source + (8 + k / 4 % 4) * b.across + k);
                transpose_four(source + k, b.across, target + k * PANEL, PANEL);
            }
            for (; k < depth; k++)
                for (int i = 0; i < 4; i++) target[k * PANEL + i] = source[i * b.across + k];
        }
    for (word k = 0; k < depth && whole < n; k++) {
        T *target = panels + whole * depth + k * PANEL;
        UNROLLED for (int v = 0; v < PANEL; v += LANES) VECTOR_AT(target + v) = (vector){0};
        for (word j = whole; j < n; j++) target[j - whole] = *from(b, k, j).at;
    }
    return (Matrix){panels, PANEL, PANEL * depth};
}

/* A matrix times a vector or two, as dot products. Too little is reused for packing to pay. */
OUTLINED void multiply_by_dots(word m, word n, word k, Matrix a, Matrix b, Matrix c, int add) {
    for (word i = 0; i < m; i++)
        for (word j = 0; j < n; j++) {
            const T *x = from(a, i, 0).at, *y = from(b, 0, j).at;
            vector sums[4] = {0};
            word p = 0;
            for (; p + 4 * LANES <= k; p += 4 * LANES)
                UNROLLED for (int v = 0; v < 4; v++)
                    sums[v] = multiply_add(VECTOR_AT(x + p + v * LANES),
                                           VECTOR_AT(y + p + v * LANES), sums[v]);
            const vector lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
            T total = add ? *from(c, i, j).at : 0;
            for (int l = 0; l < LANES; l++) total += lanes[l];
            for (; p < k; p++) total += x[p] * y[p];
            *from(c, i, j).at = total;
        }
}

/* The length that cuts `total` into the fewest, nearly equal multiples of `unit` within `limit`. */
INLINE word even_part(word total, word limit, word unit) {
    if (total <= limit / unit * unit) return total;
    const word units = CEILING(total, unit);
    return CEILING(units, CEILING(units, limit / unit)) * unit;
}

/* A strip of a transposed A must fit the first-level cache, and otherwise only a tile's rows. */
INLINE word depth_for(word k, Matrix a) {
    return even_part(k, a.across == 1 ? MAX_DEPTH : MAX_DEPTH / 2, 4);
}

OUTLINED void multiply_by_panels(word m, word n, word k, Matrix a, Matrix b, Matrix c, int add) {
    T block[BLOCK_OF_B] __attribute__((aligned(64)));
    T copy[STRIP * MAX_DEPTH] __attribute__((aligned(64)));
    const word most_depth = depth_for(k, a);
    const word most_width = even_part(n, BLOCK_OF_B / most_depth, PANEL);
    for (word j = 0; j < n; j += most_width)
        for (word p = 0; p < k; p += most_depth) {
            const word width = SMALLER(most_width, n - j), depth = SMALLER(most_depth, k - p);
            const Matrix panels = pack_panels(width, depth, from(b, p, j), block);
            for (word i = 0, rows; i < m; i += rows) {
                Matrix strip = from(a, i, p);
                rows = m - i;
                if (a.across != 1 && rows >= STRIP && width > PANEL) {
                    for (word q = 0; q < depth; q++)
                        UNROLLED for (int v = 0; v < STRIP; v += LANES)
                            VECTOR_AT(copy + q * STRIP + v) = VECTOR_AT(from(strip, v, q).at);
                    strip = (Matrix){copy, 1, STRIP}, rows = STRIP;
                }
                multiply_panels(rows, width, depth, strip, panels, from(c, i, j), add || p);
            }
        }
}

/* For a few rows of A, B is not packed. It is read in bands thin enough for hardware prefetch. */
OUTLINED void multiply_in_place(word m, word n, word k, Matrix a, Matrix b, Matrix c, int add) {
    const word whole = n / PANEL * PANEL, band = m <= 2 ? 8 : 32;
    for (word p = 0; p < k; p += band)
        multiply_panels(m, whole, SMALLER(band, k - p), from(a, 0, p),
                        (Matrix){from(b, p, 0).at, b.down, PANEL}, c, add || p);
    if (whole < n)
        multiply_by_panels(m, n - whole, k, a, from(b, 0, whole), from(c, 0, whole), add);
}

/* With a transposed B and few rows, packing B would cost as much as multiplying by it. So this
 * computes the result's transpose, for which B is read where it is. The sums are the same. */
OUTLINED void multiply_mirrored(word m, word n, word k, Matrix a, Matrix b, Matrix c, int add) {
    T block[CEILING(MIRRORED_ROWS, PANEL) * PANEL * MAX_DEPTH] __attribute__((aligned(64)));
    T turned[STRIP][MIRRORED_ROWS] __attribute__((aligned(64)));
    const word most_depth = depth_for(k, a);
    for (word p = 0; p < k; p += most_depth) {
        const word depth = SMALLER(most_depth, k - p);
        const Matrix panels = pack_panels(m, depth, transposed(from(a, 0, p)), block);
        for (word j = 0; j < n; j += STRIP) {
            const word width = SMALLER(STRIP, n - j);
            multiply_panels(width, m, depth, transposed(from(b, p, j)), panels,
                            (Matrix){turned[0], MIRRORED_ROWS, 1}, 0);
            for (word i = 0; i < m; i++) {
                T *row = from(c, i, j).at;
                for (word q = 0; q < width; q++)
                    row[q] = add || p ? row[q] + turned[q][i] : turned[q][i];
            }
        }
    }
}

/* C = A B, or C += A B, for k > 0. One stride of A and one of B is 1, and so is `c.across`. */
OUTLINED void multiply(word m, word n, word k, Matrix a, Matrix b, Matrix c, int add) {
    if (SMALLER(m, n) <= 2 && a.across == 1 && b.down == 1)
        multiply_by_dots(m, n, k, a, b, c, add);
    else if (m <= FEW_ROWS && b.across == 1 && k <= LONGEST_BANDED_SUM)
        multiply_in_place(m, n, k, a, b, c, add);
    else if (m <= MIRRORED_ROWS && b.across != 1 && k >= 4 * m)
        multiply_mirrored(m, n, k, a, b, c, add);
    else
        multiply_by_panels(m, n, k, a, b, c, add);
}
