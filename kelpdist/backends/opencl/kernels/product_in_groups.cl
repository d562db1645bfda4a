/* For GPUs. A work-group of DOWN × ACROSS items moves through k with DEPTH columns of A and rows of
 * B in local memory, and each item keeps ROWS × COLUMNS sums in registers. */
#define T4 VECTOR(T, 4)
#define HEIGHT (DOWN * ROWS)
#define WIDTH (ACROSS * COLUMNS)

INLINE T KERNEL_a(const Product *p, __global const T *a, word i, word k, word end) {
    if (i >= p->m || k >= end) return 0;
    const Place row = a_row(p, FORM, i), column = a_column(p, FORM, k);
    return is_real(p, FORM, row, column) ? a[row.at + column.at] : 0;
}

INLINE T KERNEL_b(const Product *p, __global const T *b, word k, word j, word end) {
    return k < end && j < p->n ? b[b_row(p, FORM, k) + j * p->b_across] : 0;
}

/* Four elements, `deep` along k or else across it: in one load, if they are neighbours. */
INLINE T4 KERNEL_four_of_a(const Product *p, __global const T *a, word i, word k, word end,
                           int deep) {
    const bool joined = FORM == MATRIX ? (deep ? p->a_across : p->a_down) == 1 : p->run % 4 == 0;
    const int wide = !deep;
    if (joined && i + 3 * wide < p->m && k + 3 * deep < end) {
        const Place row = a_row(p, FORM, i), column = a_column(p, FORM, k);
        return is_real(p, FORM, row, column) ? vload4(0, a + row.at + column.at) : (T4)0;
    }
    T four[4];
    for (int e = 0; e < 4; e++) four[e] = KERNEL_a(p, a, i + e * wide, k + e * deep, end);
    return vload4(0, four);
}

INLINE T4 KERNEL_four_of_b(const Product *p, __global const T *b, word k, word j, word end,
                           int deep) {
    const bool joined = FORM == IMAGES ? p->run % 4 == 0 : (deep ? p->b_down : p->b_across) == 1;
    const int wide = !deep;
    if (joined && j + 3 * wide < p->n && k + 3 * deep < end)
        return vload4(0, b + b_row(p, FORM, k) + j * p->b_across);
    T four[4];
    for (int e = 0; e < 4; e++) four[e] = KERNEL_b(p, b, k + e * deep, j + e * wide, end);
    return vload4(0, four);
}

INLINE void KERNEL_put(__local T *at, int step, T4 four) {
    at[0] = four.x, at[step] = four.y, at[2 * step] = four.z, at[3 * step] = four.w;
}

INLINE void KERNEL(Words args, __global const T *a, __global const T *b, __global T *c,
                   __local T *shared) {
    /* The spare elements keep a column of a tile from lying in one bank. */
    enum { A_PITCH = HEIGHT + 4, B_PITCH = WIDTH + 4, QUADS = COLUMNS / 4 };
    const Product p = *(__global const Product *)args;
    __local T *a_tile = shared, *b_tile = shared + DEPTH * A_PITCH;
    const int me = get_local_id(0), down = me / ACROSS, across = me % ACROSS;
    word part = get_group_id(0);
    const word left = next_digit(&part, (p.n + WIDTH - 1) / WIDTH) * WIDTH;
    const word top = next_digit(&part, (p.m + HEIGHT - 1) / HEIGHT) * HEIGHT;
    const Offsets plane = plane_offsets(args, next_digit(&part, p.planes));
    const word end = end_of_part(&p, part);
    const int a_deep = FORM == MATRIX ? p.a_across == 1 : FORM != WEIGHTS;
    const int b_deep = FORM == MATRIX ? p.b_across != 1 : FORM == IMAGES;

    T4 sums[ROWS][QUADS], totals[ROWS][QUADS];
    UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int q = 0; q < QUADS; q++) sums[r][q] = totals[r][q] = 0;

    for (word first = part * SPAN; first < end; first += DEPTH) {
        for (int e = 4 * me; e < DEPTH * HEIGHT; e += 4 * DOWN * ACROSS) {
            const int i = a_deep ? e / DEPTH : e % HEIGHT, k = a_deep ? e % DEPTH : e / HEIGHT;
            const T4 four = KERNEL_four_of_a(&p, a + plane.a, top + i, first + k, end, a_deep);
            KERNEL_put(a_tile + k * A_PITCH + i, a_deep ? A_PITCH : 1, four);
        }
        for (int e = 4 * me; e < DEPTH * WIDTH; e += 4 * DOWN * ACROSS) {
            const int j = b_deep ? e / DEPTH : e % WIDTH, k = b_deep ? e % DEPTH : e / WIDTH;
            const T4 four = KERNEL_four_of_b(&p, b + plane.b, first + k, left + j, end, b_deep);
            KERNEL_put(b_tile + k * B_PITCH + j, b_deep ? B_PITCH : 1, four);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < DEPTH; k++) {
            __local const T4 *a_line = (__local const T4 *)(a_tile + k * A_PITCH + down * ROWS);
            __local const T4 *b_line = (__local const T4 *)(b_tile + k * B_PITCH) + across;
            UNROLLED for (int r = 0; r < ROWS; r += 4)
                UNROLLED for (int q = 0; q < QUADS; q++) {
                    const T4 x = a_line[r / 4], y = b_line[q * ACROSS];
                    sums[r][q] = MULTIPLY_ADD(x.xxxx, y, sums[r][q]);
                    sums[r + 1][q] = MULTIPLY_ADD(x.yyyy, y, sums[r + 1][q]);
                    sums[r + 2][q] = MULTIPLY_ADD(x.zzzz, y, sums[r + 2][q]);
                    sums[r + 3][q] = MULTIPLY_ADD(x.wwww, y, sums[r + 3][q]);
                }
        }
        if ((first + DEPTH) % SPAN == 0 || first + DEPTH >= end)
            UNROLLED for (int r = 0; r < ROWS; r++)
                UNROLLED for (int q = 0; q < QUADS; q++) totals[r][q] += sums[r][q], sums[r][q] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int q = 0; q < QUADS; q++) {
            const word i = top + down * ROWS + r, j = left + 4 * (q * ACROSS + across);
            if (i >= p.m || j >= p.n) continue;
            __global T *target = c + part * p.c_size + plane.c + i * p.c_down + j;
            if (j + 3 < p.n) {
                vstore4(totals[r][q], 0, target);
                continue;
            }
            target[0] = totals[r][q].x;
            if (j + 1 < p.n) target[1] = totals[r][q].y;
            if (j + 2 < p.n) target[2] = totals[r][q].z;
        }
}

#undef T4
#undef HEIGHT
#undef WIDTH
