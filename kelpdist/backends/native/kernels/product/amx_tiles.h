/* As `sum_rows_of_tiles`, on AMX. A packed panel of B is three tiles wide, and has the layout that
 * the instruction wants. Chains and their merges are those of order.h, but within a chain the terms
 * are added in AMX's order, 32 at a time from the chain's start. */
#include "amx.h"

enum { AMX_SUMS = AMX_ROWS * PANEL };

/* Adds 16 packed elements to the chains in registers 0 to 2. */
INLINE void amx_extend(word n, const T *a, word a_down, const T *b) {
    AMX_LOAD(3, a, a_down);
    AMX_LOAD(4, b, PANEL);
    AMX_MULTIPLY(0, 3, 4);
    if (n <= LANES) return;
    AMX_LOAD(5, b + LANES, PANEL);
    AMX_MULTIPLY(1, 3, 5);
    if (n <= 2 * LANES) return;
    AMX_LOAD(6, b + 2 * LANES, PANEL);
    AMX_MULTIPLY(2, 3, 6);
}

/* One chain of `depth` packed elements, for 16 rows and a panel. */
INLINE void amx_chain(word n, word depth, const T *a, word a_down, const T *b, T *sums) {
    AMX_ZERO(0);
    AMX_ZERO(1);
    AMX_ZERO(2);
    for (; depth >= LANES; depth -= LANES, a += LANES, b += LANES * PANEL)
        amx_extend(n, a, a_down, b);
    if (depth) { /* Both are filled up with zeros, as what follows in either may be infinite. */
        T rest_of_a[AMX_ROWS * LANES], rest_of_b[LANES * PANEL];
        for (int i = 0; i < AMX_ROWS; i++)
            VECTOR_AT(rest_of_a + i * LANES) = load_some(a + i * a_down, depth, 0);
        for (word at = 0; at < LANES * PANEL; at += LANES)
            VECTOR_AT(rest_of_b + at) = at < depth * PANEL ? VECTOR_AT(b + at) : (vector){0};
        amx_extend(n, rest_of_a, LANES, rest_of_b);
    }
    AMX_STORE(0, sums, PANEL);
    AMX_STORE(1, sums + LANES, PANEL);
    AMX_STORE(2, sums + 2 * LANES, PANEL);
}

INLINE void add_sums(word count, T *sums, const T *others) {
    for (word at = 0; at < count; at += LANES) VECTOR_AT(sums + at) += VECTOR_AT(others + at);
}

/* Rows beyond `m` and columns beyond `n` are computed from whatever is there, and dropped. */
static void amx_tile(const Step *step, word m, word n, Matrix a, const T *b, Matrix c, T *saved) {
    T stack[(BLOCK_LEVELS + 1) * AMX_SUMS] __attribute__((aligned(64))), *top = stack;
    for (const Chain *chain = step->block.chains; chain < step->block.end; chain++) {
        prefetch_burst(step->next);
        amx_chain(n, chain->terms, a.at, a.down, b, top);
        for (int merges = chain->merges; merges; merges--, top -= AMX_SUMS)
            add_sums(m * PANEL, top - AMX_SUMS, top);
        top += AMX_SUMS, a.at += chain->terms, b += chain->terms * PANEL;
    }
    for (word merges = step->block.merges; merges; merges--)
        add_sums(m * PANEL, stack, saved -= step->level);
    if (step->is_last)
        copy_tile(m, n, stack, PANEL, c);
    else
        __builtin_memcpy(saved, stack, m * PANEL * sizeof(T));
}

/* `a` is a whole strip of `depth` packed elements a row, of which `m` rows count. */
OUTLINED void sum_rows_on_amx(const Step *step, word row, word m, word n, word depth, Matrix a) {
    enum { PITCH = MAX_DEPTH + LANES }; /* Rows a power of two apart would evict each other. */
    T rows[STRIP * PITCH] __attribute__((aligned(64)));
    if (a.across != 1) {
        for (word i = 0; i < m; i += LANES)
            for (word k = 0; k < depth; k += LANES) {
                vector square[LANES];
                UNROLLED for (int l = 0; l < LANES; l++) square[l] = VECTOR_AT(from(a, i, k + l).at);
                transpose_square(square);
                UNROLLED for (int l = 0; l < LANES; l++)
                    VECTOR_AT(rows + (i + l) * PITCH + k) = square[l];
            }
        a = (Matrix){rows, PITCH, 1};
    }
    amx_begin();
    for (word j = 0; j < n; j += PANEL)
        for (word i = 0; i < m; i += AMX_ROWS) {
            const word height = SMALLER(AMX_ROWS, m - i);
            amx_tile(step, height, SMALLER(PANEL, n - j), from(a, i, 0),
                     step->b.at + j / PANEL * step->b.across, from(step->c, row + i, j),
                     step->stack + (row + i) * whole_panels(n) + j * height);
        }
    amx_end();
}
