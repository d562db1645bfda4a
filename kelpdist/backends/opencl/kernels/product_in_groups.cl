/* For GPUs. A work-group of DOWN × ACROSS items computes a tile of C, and each item keeps ROWS ×
 * COLUMNS sums in registers. The group moves through k in slabs of DEPTH columns of A and rows of B.
 * Local memory holds two slabs, and the next is on its way from global memory while one is
 * multiplied, so a slab costs one barrier.
 *
 * An operand is DEEP if its neighbours in memory lie along k, and is read in aligned vectors of RUN
 * elements. INDEX holds any offset within it. C leaves through the epilogue: see epilogues.py. */
#define T4 VECTOR(T, 4)
#define ITEMS (DOWN * ACROSS)
#define HEIGHT (DOWN * ROWS)
#define WIDTH (ACROSS * COLUMNS)
/* The spare elements keep a column of a slab from lying in one bank. */
#define A_PITCH (HEIGHT + 4)
#define B_PITCH (WIDTH + 4)
#define A_LOADS ((HEIGHT * DEPTH / A_RUN + ITEMS - 1) / ITEMS)
#define B_LOADS ((WIDTH * DEPTH / B_RUN + ITEMS - 1) / ITEMS)

/* Where an item's n-th vector lies in a slab: in which row of A or column of B, and at which k. */
typedef struct {
    int line, term;
    bool exists;
} KERNEL_Slot;

INLINE KERNEL_Slot KERNEL_slot(int n, uint lines, uint run, bool deep) {
    const uint e = (uint)get_local_id(0) + n * ITEMS, along = (deep ? DEPTH : lines) / run;
    const int near = e % along * run, far = e / along, all = lines * DEPTH / run;
    const KERNEL_Slot slot = {deep ? far : near, deep ? near : far,
                              (n + 1) * ITEMS <= all || e < all};
    return slot;
}

#define A_SLOT(n) KERNEL_slot(n, HEIGHT, A_RUN, A_DEEP)
#define B_SLOT(n) KERNEL_slot(n, WIDTH, B_RUN, B_DEEP)

INLINE T4 KERNEL_read(__global const T *from, int run) {
    return run == 4 ? *(__global const T4 *)from : (T4)*from;
}

/* Starts the loads of the slab that begins with the term `first`, as far as its chain goes. */
INLINE void KERNEL_fetch(const Product *p, __global const T *a, __global const T *b,
                         const Place *rows, const INDEX *columns, int first, int end, T4 *of_a,
                         T4 *of_b) {
    UNROLLED for (int n = 0; n < A_LOADS; n++) {
        const KERNEL_Slot slot = A_SLOT(n);
        const Place column = a_column(p, FORM, first + slot.term);
        of_a[n] = 0;
        if (slot.exists & (slot.term < end - first) & is_real(p, FORM, rows[n], column))
            of_a[n] = KERNEL_read(a + (INDEX)(rows[n].at + column.at), A_RUN);
    }
    UNROLLED for (int n = 0; n < B_LOADS; n++) {
        const KERNEL_Slot slot = B_SLOT(n);
        const INDEX at = b_row(p, FORM, first + slot.term) + columns[n];
        of_b[n] = 0;
        if (slot.exists & (slot.term < end - first)) of_b[n] = KERNEL_read(b + at, B_RUN);
    }
}

INLINE void KERNEL_put(__local T *slab, int pitch, KERNEL_Slot slot, T4 value, int run, bool deep) {
    __local T *at = slab + slot.term * pitch + slot.line;
    if (!slot.exists) return;
    if (run == 1) at[0] = value.x;
    else if (!deep) *(__local T4 *)at = value;
    else at[0] = value.x, at[pitch] = value.y, at[2 * pitch] = value.z, at[3 * pitch] = value.w;
}

/* An item's rows and columns come in fours if they can, dealt out among the items in turn. So
 * neighbouring items read neighbouring vectors of local memory. */
INLINE int KERNEL_line(uint own, int count, int item, int items) {
    return count % 4 ? own * items + item : (own / 4 * items + item) * 4 + own % 4;
}

INLINE void KERNEL_take(__local const T *from, int count, int item, int items, T *own) {
    UNROLLED for (int n = 0; n < count; n += count % 4 ? 1 : 4) {
        __local const T *at = from + KERNEL_line(n, count, item, items);
        if (count % 4) {
            own[n] = *at;
        } else {
            const T4 four = *(__local const T4 *)at;
            own[n] = four.x, own[n + 1] = four.y, own[n + 2] = four.z, own[n + 3] = four.w;
        }
    }
}

#define EACH_SUM UNROLLED for (int r = 0; r < ROWS; r++) UNROLLED for (int c = 0; c < COLUMNS; c++)

INLINE void KERNEL_add_term(__local const T *slab, int k, int down, int across,
                            T sums[ROWS][COLUMNS]) {
    T x[ROWS], y[COLUMNS];
    KERNEL_take(slab + k * A_PITCH, ROWS, down, DOWN, x);
    KERNEL_take(slab + DEPTH * A_PITCH + k * B_PITCH, COLUMNS, across, ACROSS, y);
    EACH_SUM sums[r][c] = MULTIPLY_ADD(x[r], y[c], sums[r][c]);
}

INLINE void KERNEL(Words args, __global const T *a, __global const T *b, EPILOGUE_OPERANDS,
                   __local T *shared) {
    enum { AT_ONCE = ROWS * COLUMNS > 32 || DEPTH < 8 ? 4 : 8 };
    const Grid grid = *(__global const Grid *)args;
    const Task task = task_of(args, get_group_id(0), WIDTH);
    const Product p = product_of(args, FORM == PHASES ? task.phase : 0);
    const uint me = get_local_id(0), down = me / ACROSS, across = me % ACROSS;
    Sum part = part_of(&p, grid.levels, task.part);
    if (task.top >= p.m) part.end = part.first, part.rows = 0; /* Some phases have fewer rows. */
    a += task.plane.a, b += task.plane.b;

    /* Beyond the edge of C, an item reads the last lines again. Those sums are never stored. */
    Place rows[A_LOADS];
    INDEX columns[B_LOADS];
    UNROLLED for (int n = 0; n < A_LOADS; n++)
        rows[n] = a_row(&p, FORM, min(task.top + A_SLOT(n).line, p.m - (A_DEEP ? 1 : A_RUN)));
    UNROLLED for (int n = 0; n < B_LOADS; n++)
        columns[n] = (word)min(task.left + B_SLOT(n).line, p.n - (B_DEEP ? 1 : B_RUN)) * p.b_across;

    /* The stack is touched once a chain, and is meant to stay out of the registers. */
    T sums[ROWS][COLUMNS], stack[STACK][ROWS][COLUMNS] __attribute__((aligned(16)));
    EACH_SUM sums[r][c] = 0;
    T4 of_a[A_LOADS], of_b[B_LOADS];
    Chain chain = chain_at(&p, part, part.first);
    KERNEL_fetch(&p, a, b, rows, columns, part.first, chain.end, of_a, of_b);
    int side = 0;
    for (int first = part.first; first < part.end; side ^= 1) {
        __local T *slab = shared + side * SLAB;
        UNROLLED for (int n = 0; n < A_LOADS; n++)
            KERNEL_put(slab, A_PITCH, A_SLOT(n), of_a[n], A_RUN, A_DEEP);
        UNROLLED for (int n = 0; n < B_LOADS; n++)
            KERNEL_put(slab + DEPTH * A_PITCH, B_PITCH, B_SLOT(n), of_b[n], B_RUN, B_DEEP);
        barrier(CLK_LOCAL_MEM_FENCE);

        const Chain current = chain;
        const int terms = min(current.end - first, DEPTH);
        if ((first += terms) == current.end) chain = chain_at(&p, part, first);
        KERNEL_fetch(&p, a, b, rows, columns, first, chain.end, of_a, of_b);
        int k = 0;
        ROLLED for (; k + AT_ONCE <= terms; k += AT_ONCE)
            UNROLLED for (int n = 0; n < AT_ONCE; n++)
                KERNEL_add_term(slab, k + n, down, across, sums);
        ROLLED for (; k < terms; k++) KERNEL_add_term(slab, k, down, across, sums);

        if (first < current.end) continue;
        const int height = current.height - current.merges;
        ROLLED for (int level = current.height - 1; level >= height; level--)
            EACH_SUM sums[r][c] += stack[level][r][c];
        if (first < part.end) EACH_SUM stack[height][r][c] = sums[r][c], sums[r][c] = 0;
    }

    /* One row of each item at a time goes through local memory, so that neighbouring items end up
     * with neighbouring elements of C, whatever its width. */
    const INDEX start = task.part * grid.c_size + task.plane.c;
    const int first_column = FORM == MATRIX ? 0 : task.plane.c;
    ROLLED for (int row = 0; row < ROWS; row++, side ^= 1) {
        __local T *staged = shared + side * SLAB;
        EACH_SUM if (r == row)
            staged[down * WIDTH + KERNEL_line(c, COLUMNS, across, ACROSS)] = sums[r][c];
        barrier(CLK_LOCAL_MEM_FENCE);

        INDEX at[COLUMNS];
        bool is_inside[COLUMNS];
        KERNEL_Loaded loaded[COLUMNS];
        UNROLLED for (int n = 0; n < COLUMNS; n++) {
            const uint e = me + n * ITEMS;
            const int i = task.top + KERNEL_line(row, ROWS, e / WIDTH, DOWN);
            const int j = task.left + e % WIDTH, column = min(j, p.n - 1);
            is_inside[n] = (i < p.m) & (j < p.n);
            at[n] = start + c_row(&p, FORM, min(i, p.m - 1)) + column;
            /* All loads come before any store, which they could not overtake. */
            loaded[n] = KERNEL_load(EPILOGUE_ARGUMENTS, at[n], first_column + column);
        }
        UNROLLED for (int n = 0; n < COLUMNS; n++)
            if (is_inside[n])
                KERNEL_store(EPILOGUE_ARGUMENTS, at[n], staged[me + n * ITEMS], loaded[n]);
    }
}

#undef T4
#undef ITEMS
#undef HEIGHT
#undef WIDTH
#undef A_PITCH
#undef B_PITCH
#undef A_LOADS
#undef B_LOADS
#undef A_SLOT
#undef B_SLOT
#undef EACH_SUM
