/* Sums floats over the first axis, in the three levels that ops/batch_sums.py describes. */
typedef struct {
    ThreadPool pool;
    const T *x;
    RESULT *result;
    word rows, parts, terms, width, of_numbers;
    word columns; /* Of a task. */
} KERNEL_Sum;

enum { KERNEL_COLUMNS = 256 };

INLINE void KERNEL_part(const KERNEL_Sum *s, const T *x, word width, double *sum) {
    if (s->of_numbers) {
        *sum = KERNEL_line(x, s->terms, 0);
        return;
    }
    for (word j = 0; j < width; j++) sum[j] = 0;
    KERNEL_columns(x, s->terms, s->width, width, sum);
}

/* The sum of a subtree, for some columns. */
static void KERNEL_rows(const KERNEL_Sum *s, const T *restrict x, word rows, word width,
                        double *restrict sum) {
    const word part = s->terms * s->width, row = s->parts * part;
    double other[KERNEL_COLUMNS];
    if (row == s->width && (rows <= 2 || rows == 4 || rows == 8)) { /* A row is a single term. */
#define AT(i) (double)x[(i) * row + j]
#define FOUR(i) ((AT(i) + AT(i + 1)) + (AT(i + 2) + AT(i + 3)))
        if (rows == 8) for (word j = 0; j < width; j++) sum[j] = FOUR(0) + FOUR(4);
        if (rows == 4) for (word j = 0; j < width; j++) sum[j] = FOUR(0);
        if (rows == 2) for (word j = 0; j < width; j++) sum[j] = AT(0) + AT(1);
        if (rows == 1) for (word j = 0; j < width; j++) sum[j] = AT(0);
#undef FOUR
#undef AT
    } else if (rows == 1) {
        KERNEL_part(s, x, width, sum);
        for (word p = 1; p < s->parts; p++) {
            KERNEL_part(s, x + p * part, width, other);
            for (word j = 0; j < width; j++) sum[j] += other[j];
        }
    } else {
        const word first = (rows + 1) / 2;
        KERNEL_rows(s, x, first, width, sum);
        KERNEL_rows(s, x + first * row, rows - first, width, other);
        for (word j = 0; j < width; j++) sum[j] += other[j];
    }
}

static void KERNEL_task(const void *job, word task, word thread) {
    const KERNEL_Sum *s = job;
    const word first = task * s->columns, width = SMALLER(s->columns, s->width - first);
    double sum[KERNEL_COLUMNS];
    KERNEL_rows(s, s->x + first, s->rows, width, sum);
    for (word j = 0; j < width; j++) s->result[first + j] = sum[j];
}

word KERNEL(const word *args) {
    const KERNEL_Sum s = *(const KERNEL_Sum *)args;
    parallel_for(s.pool, CEILING(s.width, s.columns), KERNEL_task, &s);
    return 0;
}
