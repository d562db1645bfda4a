/* Copies float32 operands into the packed elements of bfloat16.h. It needs gemm.h.
 *
 * An odd run of terms ends with `padding`. One operand takes 0 and the other -0, since adding their
 * product changes no sum, not even the sign of a zero. */

/* The first `count` elements, or all if there are more. The other lanes hold `rest`. */
INLINE vector load_some(const T *x, word count, T rest) {
    if (count >= LANES) return VECTOR_AT(x);
    vector some = splat(rest);
#if VECTOR_BYTES == 64
    const uint16_t lanes = (1 << LARGER(count, 0)) - 1;
    __asm__("vmovups %1, %0%{%2%}" : "+v"(some) : "m"(VECTOR_AT(x)), "Yk"(lanes));
#else
    ROLLED for (word l = 0; l < count; l++) some[l] = x[l];
#endif
    return some;
}

INLINE void store_some(T *x, word count, vector some) {
    if (count >= LANES) return (void)(VECTOR_AT(x) = some);
#if VECTOR_BYTES == 64
    const uint16_t lanes = (1 << count) - 1;
    __asm__("vmovups %1, %0%{%2%}" : "+m"(VECTOR_AT(x)) : "v"(some), "Yk"(lanes));
#else
    ROLLED for (word l = 0; l < count; l++) x[l] = some[l];
#endif
}

/* A vector of elements, from a run of `terms`. */
INLINE vector packed_along(const T *x, word terms, T padding) {
#if PAIRS
    const vector first = load_some(x, terms, padding);
    return pair_neighbours(first, load_some(x + LANES, terms - LANES, padding));
#else
    return rounded(load_some(x, terms, padding));
#endif
}

/* An element for each of `count` columns, from the first of `terms` rows that are `pitch` apart. */
INLINE vector packed_down(const T *x, word count, word terms, word pitch, T padding) {
#if PAIRS
    return pair_lanes(load_some(x, count, 0), load_some(x + pitch, terms > 1 ? count : 0, padding));
#else
    return packed_along(x, count, 0);
#endif
}

/* Rows whose terms lie side by side, into rows that are `pitch` apart. */
OUTLINED void pack_rows(word m, word terms, Matrix a, T *rows, word pitch, T padding) {
    for (; m; m--, a.at += a.down, rows += pitch) {
        word k = 0;
        for (; k + TERMS * LANES <= terms; k += TERMS * LANES)
            VECTOR_AT(rows + k / TERMS) = packed_along(a.at + k, TERMS * LANES, 0);
        if (k < terms)
            store_some(rows + k / TERMS, packed_length(terms - k),
                       packed_along(a.at + k, terms - k, padding));
    }
}

/* The columns of B, of which either stride is 1, into panels of whole vectors. Those are
 * `panels.down` wide and `panels.across` apart. What follows the last column is undefined. */
OUTLINED void pack_columns(word n, word terms, Matrix b, Matrix panels, T padding) {
    const word width = panels.down;
    if (b.across == 1)
        for (word k = 0; k < terms; k += TERMS, b.at += TERMS * b.down, panels.at += width) {
            T *panel = panels.at;
            for (word j = 0, place = 0; j < n; j += LANES, place += LANES) {
                if (place == width) place = 0, panel += panels.across;
                UNROLLED for (int row = 0; row < TERMS; row++)
                    __builtin_prefetch(b.at + (4 + row) * b.down + j);
                VECTOR_AT(panel + place) =
                    j + LANES <= n && k + TERMS <= terms
                        ? packed_down(b.at + j, LANES, TERMS, b.down, 0)
                        : packed_down(b.at + j, n - j, terms - k, b.down, padding);
            }
        }
    else
        for (word j = 0; j < n; j += LANES)
            for (word k = 0; k < terms; k += TERMS * LANES) {
                T *target = panels.at + j / width * panels.across + j % width + k / TERMS * width;
                const T *source = from(b, k, j).at;
                vector square[LANES];
                if (j + LANES <= n && k + TERMS * LANES <= terms)
                    UNROLLED for (int l = 0; l < LANES; l++, source += b.across) {
                        UNROLLED for (int v = 0; v < TERMS; v++)
                            __builtin_prefetch(source + LANES * b.across + v * LANES, 0, 2);
                        square[l] = packed_along(source, TERMS * LANES, 0);
                    }
                else {
                    vector edge[LANES];
                    ROLLED for (word l = 0; l < LANES; l++, source += b.across)
                        edge[l] = packed_along(source, j + l < n ? terms - k : 0, padding);
                    UNROLLED for (int l = 0; l < LANES; l++) square[l] = edge[l];
                }
                transpose_square(square);
                UNROLLED for (int l = 0; l < LANES; l++)
                    if (k + l * TERMS < terms) VECTOR_AT(target + l * width) = square[l];
            }
}

/* As `pack_panels`, for `terms` rows of B. */
INLINE Matrix pack_rounded_panels(word n, word terms, Matrix b, T *at) {
    const Matrix panels = {at, PANEL, PANEL * packed_length(terms)};
    pack_columns(n, terms, b, panels, 0);
    return panels;
}
