/* For processors. A work-item computes up to BLOCK × COLUMNS of C. It copies one chain of its
 * columns of B into a dense panel, and keeps ROWS × COLUMNS sums in vectors of WIDTH. */
#define TV VECTOR(T, WIDTH)
#define VECTORS (COLUMNS / WIDTH)
#define LOAD(from) VECTOR(vload, WIDTH)(0, from)
#define STORE(value, to) VECTOR(vstore, WIDTH)(value, 0, to)

INLINE void KERNEL_pack(const Product *p, __global const T *b, int first, int depth, int columns,
                        TV panel[CHAIN][VECTORS]) {
    for (int k = 0; k < depth; k++) {
        __global const T *row = b + b_row(p, FORM, first + k);
        if (p->b_across == 1 && columns == COLUMNS) {
            UNROLLED for (int v = 0; v < VECTORS; v++) panel[k][v] = LOAD(row + v * WIDTH);
            continue;
        }
        UNROLLED for (int v = 0; v < VECTORS; v++) panel[k][v] = 0;
        SCALAR for (int j = 0; j < columns; j++) ((T *)panel[k])[j] = row[(word)j * p->b_across];
    }
}

/* Copies ROWS rows of A from `i` on, a pixel's channels at a time, where those lie along k. */
INLINE void KERNEL_unfold_along(const Product *p, __global const T *a, int i, int bottom,
                                int first, const Place *places, int depth, T *patches) {
    const int run = p->run.base, begun = first % run;
    for (int r = 0; r < ROWS; r++, patches += CHAIN) {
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
INLINE void KERNEL_unfold_across(const Product *p, __global const T *a, int i, int bottom,
                                 const Place *places, int depth, T *patches) {
    if (i % p->run.base + ROWS <= p->run.base) {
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

INLINE void KERNEL_store(__global T *c, TV sum, int count) {
    if (count >= WIDTH) {
        STORE(sum, c);
        return;
    }
    T rest[WIDTH];
    STORE(sum, rest);
    SCALAR for (int j = 0; j < count; j++) c[j] = rest[j];
}

#define EACH_SUM UNROLLED for (int r = 0; r < ROWS; r++) UNROLLED for (int v = 0; v < VECTORS; v++)

INLINE void KERNEL(Words args, __global const T *a, __global const T *b, __global T *c) {
    const Grid grid = *(__global const Grid *)args;
    const Task task = task_of(args, get_global_id(0), COLUMNS);
    const Product p = product_of(args, task.phase);
    const Sum part = part_of(&p, grid.levels, task.part);
    const int top = task.top, bottom = min(top + (int)grid.height, p.m);
    const int columns = min(p.n - task.left, COLUMNS);
    a += task.plane.a, b += task.plane.b + (word)task.left * p.b_across;
    c += task.part * grid.c_size + task.plane.c + task.left;

    TV panel[CHAIN][VECTORS], stack[STACK][BLOCK][VECTORS];
    int first = part.first;
    do { /* Once even if there are no terms, to write the zeros. */
        const Chain chain = chain_at(&p, part, first);
        const int depth = chain.end - first, height = chain.height - chain.merges;
        KERNEL_pack(&p, b, first, depth, columns, panel);
#if IMPLICIT
        Place places[CHAIN];
        SCALAR for (int k = 0; k < depth; k++) places[k] = a_column(&p, FORM, first + k);
#endif
        for (int i = top; i < bottom; i += ROWS) {
#if IMPLICIT
            T patches[ROWS * CHAIN];
            if (FORM == WEIGHTS) KERNEL_unfold_across(&p, a, i, bottom, places, depth, patches);
            else KERNEL_unfold_along(&p, a, i, bottom, first, places, depth, patches);
#define A(r, k) patches[FORM == WEIGHTS ? k * ROWS + r : r * CHAIN + k]
#else
            __global const T *rows[ROWS];
            UNROLLED for (int r = 0; r < ROWS; r++)
                rows[r] = a + (word)min(i + r, bottom - 1) * p.a_down + (word)first * p.a_across;
#define A(r, k) rows[r][(word)k * p.a_across]
#endif
            TV sums[ROWS][VECTORS];
            EACH_SUM sums[r][v] = 0;
            for (int k = 0; k < depth; k++)
                EACH_SUM sums[r][v] = MULTIPLY_ADD((TV)A(r, k), panel[k][v], sums[r][v]);
            for (int level = chain.height - 1; level >= height; level--)
                EACH_SUM sums[r][v] += stack[level][i - top + r][v];
            EACH_SUM stack[height][i - top + r][v] = sums[r][v];
            if (chain.end < part.end) continue;
            SCALAR for (int row = i; row < min(i + ROWS, bottom); row++)
                SCALAR for (int j = 0; j < columns; j += WIDTH)
                    KERNEL_store(c + c_row(&p, FORM, row) + j, stack[0][row - top][j / WIDTH],
                                 columns - j);
        }
        first = chain.end;
    } while (first < part.end);
}

#undef A
#undef EACH_SUM
#undef TV
#undef VECTORS
#undef LOAD
#undef STORE
