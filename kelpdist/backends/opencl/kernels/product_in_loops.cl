/* For processors. A work-item computes `block_rows` × COLUMNS of C. It copies one span of its
 * columns of B into a dense panel, and keeps ROWS × COLUMNS sums in vectors of WIDTH. */
#define TV VECTOR(T, WIDTH)
#define VECTORS (COLUMNS / WIDTH)
#define LOAD(from) VECTOR(vload, WIDTH)(0, from)
#define STORE(value, to) VECTOR(vstore, WIDTH)(value, 0, to)

INLINE void KERNEL_pack(const Product *p, __global const T *b, word first, int depth, int columns,
                        TV panel[SPAN][VECTORS]) {
    for (int k = 0; k < depth; k++) {
        __global const T *row = b + b_row(p, FORM, first + k);
        if (p->b_across == 1 && columns == COLUMNS) {
            UNROLLED for (int v = 0; v < VECTORS; v++) panel[k][v] = LOAD(row + v * WIDTH);
            continue;
        }
        UNROLLED for (int v = 0; v < VECTORS; v++) panel[k][v] = 0;
        SCALAR for (int j = 0; j < columns; j++) ((T *)panel[k])[j] = row[j * p->b_across];
    }
}

/* Copies ROWS rows of A from `i` on, a pixel's channels at a time, where those lie along k. */
INLINE void KERNEL_unfold_along(const Product *p, __global const T *a, word i, word bottom,
                                word first, const Place *places, int depth, T *patches) {
    const int run = p->run, begun = first % p->run;
    for (int r = 0; r < ROWS; r++, patches += SPAN) {
        const Place row = a_row(p, FORM, min(i + r, bottom - 1));
        for (int k = 0, count = run - begun; k < depth; count = run) {
            const bool real = is_real(p, FORM, row, places[k]);
            const int end = min(k + count, depth);
            word at = row.at + places[k].at;
            for (; k + WIDTH <= end; k += WIDTH, at += WIDTH)
                STORE(real ? LOAD(a + at) : (TV)0, patches + k);
            SCALAR for (; k < end; k++, at++) patches[k] = real ? a[at] : 0;
        }
    }
}

/* The same, where the channels are A's rows. */
INLINE void KERNEL_unfold_across(const Product *p, __global const T *a, word i, word bottom,
                                 const Place *places, int depth, T *patches) {
    if (i % p->run + ROWS <= p->run) {
        const Place row = a_row(p, FORM, i);
        for (int k = 0; k < depth; k++, patches += ROWS) {
            __global const T *pixel = a + row.at + places[k].at;
            T channels[ROWS] = {0};
            if (is_real(p, FORM, row, places[k]))
                UNROLLED for (int r = 0; r < ROWS; r++) channels[r] = pixel[r];
            UNROLLED for (int r = 0; r < ROWS; r++) patches[r] = channels[r];
        }
        return;
    }
    for (int r = 0; r < ROWS; r++) {
        const Place row = a_row(p, FORM, min(i + r, bottom - 1));
        SCALAR for (int k = 0; k < depth; k++)
            patches[k * ROWS + r] = is_real(p, FORM, row, places[k]) ? a[row.at + places[k].at] : 0;
    }
}

INLINE void KERNEL_add(__global T *c, TV sum, int count, bool is_first) {
    if (count >= WIDTH) {
        STORE(is_first ? sum : LOAD(c) + sum, c);
        return;
    }
    T rest[WIDTH];
    STORE(sum, rest);
    SCALAR for (int j = 0; j < count; j++) c[j] = is_first ? rest[j] : c[j] + rest[j];
}

INLINE void KERNEL(Words args, __global const T *a, __global const T *b, __global T *c) {
    const Product p = *(__global const Product *)args;
    word part = get_global_id(0);
    const word left = next_digit(&part, (p.n + COLUMNS - 1) / COLUMNS) * COLUMNS;
    const word top = next_digit(&part, (p.m + p.block_rows - 1) / p.block_rows) * p.block_rows;
    const Offsets plane = plane_offsets(args, next_digit(&part, p.planes));
    const word bottom = min(top + p.block_rows, p.m), end = end_of_part(&p, part);
    const int columns = min(p.n - left, (word)COLUMNS);
    a += plane.a, b += plane.b + left * p.b_across, c += part * p.c_size + plane.c + left;

    TV panel[SPAN][VECTORS];
    word first = part * SPAN;
    do { /* Once even if k is 0, to write the zeros. */
        const int depth = min(end - first, (word)SPAN);
        KERNEL_pack(&p, b, first, depth, columns, panel);
#if IMPLICIT
        Place places[SPAN];
        SCALAR for (int k = 0; k < depth; k++) places[k] = a_column(&p, FORM, first + k);
#endif
        for (word i = top; i < bottom; i += ROWS) {
#if IMPLICIT
            T patches[ROWS * SPAN];
            if (FORM == WEIGHTS) KERNEL_unfold_across(&p, a, i, bottom, places, depth, patches);
            else KERNEL_unfold_along(&p, a, i, bottom, first, places, depth, patches);
#define A(r, k) patches[FORM == WEIGHTS ? k * ROWS + r : r * SPAN + k]
#else
            __global const T *rows[ROWS];
            UNROLLED for (int r = 0; r < ROWS; r++)
                rows[r] = a + min(i + r, bottom - 1) * p.a_down + first * p.a_across;
#define A(r, k) rows[r][k * p.a_across]
#endif
            TV sums[ROWS][VECTORS];
            UNROLLED for (int r = 0; r < ROWS; r++)
                UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = 0;
            for (int k = 0; k < depth; k++)
                UNROLLED for (int r = 0; r < ROWS; r++)
                    UNROLLED for (int v = 0; v < VECTORS; v++)
                        sums[r][v] = MULTIPLY_ADD((TV)A(r, k), panel[k][v], sums[r][v]);
            TV done[ROWS][VECTORS];
            UNROLLED for (int r = 0; r < ROWS; r++)
                UNROLLED for (int v = 0; v < VECTORS; v++) done[r][v] = sums[r][v];
            SCALAR for (int r = 0; r < min(bottom - i, (word)ROWS); r++)
                SCALAR for (int j = 0; j < columns; j += WIDTH)
                    KERNEL_add(c + (i + r) * p.c_down + j, done[r][j / WIDTH], columns - j,
                               first == part * SPAN);
        }
    } while ((first += SPAN) < end);
}

#undef A
#undef TV
#undef VECTORS
#undef LOAD
#undef STORE
