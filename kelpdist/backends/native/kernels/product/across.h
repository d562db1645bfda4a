/* Chains whose terms lie side by side in memory. A lane must hold one chain, so the terms are
 * transposed in registers. */

/* The next LANES terms of up to LANES runs that are `pitch` apart, each run in a lane. */
INLINE void load_across(vector square[LANES], const T *x, word pitch, word runs) {
    if (runs == LANES)
        UNROLLED for (int l = 0; l < LANES; l++, x += pitch) {
            __asm__("" : "+r"(x)); /* One pointer, and not one for each run. */
            __builtin_prefetch(x + LANES * pitch, 0, 2);
            square[l] = rounded_at(x);
        }
    else
        UNROLLED for (int l = 0; l < LANES; l++, x += l < runs ? pitch : 0)
            square[l] = rounded_at(x);
    transpose_square(square);
}

/* As `extend_chains`, for `n` columns of a transposed B. Only a single vector may be part empty.
 * Each column has `earlier` terms before `b`, which may be read too. */
INLINE void extend_chains_across(const int rows, const int vectors, word n, word depth,
                                 word earlier, Matrix a, const T *b, word b_across,
                                 vector sums[][TILE_VECTORS]) {
    const word runs = vectors > 1 ? LANES : n;
    for (; depth > 0 && earlier + depth >= LANES; depth -= LANES, earlier += LANES, b += LANES) {
        /* A last, short square is moved back to end with the chain. */
        const word skipped = LARGER(LANES - depth, 0);
        UNROLLED for (int j = 0; j < vectors; j++) {
            vector square[LANES];
            const T *x = a.at;
            load_across(square, b + j * LANES * b_across - skipped, b_across, runs);
            UNROLLED for (int l = 0; l < LANES; l++) {
                if (__builtin_expect(l < skipped, 0)) continue;
                UNROLLED for (int i = 0; i < rows; i++)
                    sums[i][j] = multiply_add(rounded(splat(x[i * a.down])), square[l], sums[i][j]);
                x += a.across;
            }
        }
        a.at += LANES * a.across;
    }
    ROLLED for (; depth > 0; depth--, a.at += a.across, b++)
        UNROLLED for (int j = 0; j < vectors; j++) {
            vector terms = {0};
            ROLLED for (word l = 0; l < runs; l++) terms[l] = b[(j * LANES + l) * b_across];
            terms = rounded(terms);
            UNROLLED for (int i = 0; i < rows; i++)
                sums[i][j] = multiply_add(rounded(splat(a.at[i * a.down])), terms, sums[i][j]);
        }
}

/* The values of `runs` chains of `terms` each, which follow each other in both x and y. */
INLINE void dot_chains(word runs, word terms, const T *x, const T *y, T values[LANES]) {
    const word whole = runs > 2 ? terms / LANES * LANES : 0;
    vector sums = {0}, left[LANES], right[LANES];
    for (word k = 0; k < whole; k += LANES) {
        load_across(left, x + k, terms, runs), load_across(right, y + k, terms, runs);
        UNROLLED for (int l = 0; l < LANES; l++) sums = multiply_add(left[l], right[l], sums);
    }
    VECTOR_AT(values) = sums;
    ROLLED for (word l = 0; l < runs && whole < terms; l++, x += terms, y += terms) {
        vector sum = splat(values[l]);
        ROLLED for (word k = whole; k < terms; k++)
            sum = multiply_add(rounded(splat(x[k])), rounded(splat(y[k])), sum);
        values[l] = sum[0];
    }
}
