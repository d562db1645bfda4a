/* Adds up the rows of one id, in the order that ops/rows.py describes. */
typedef struct {
    const T *rows;
    const int64_t *nexts, *paths;
    word width, ids_a_row, ids_a_path;
} KERNEL_Lists;

/* Two neighbours are joined the sooner, the longer their paths stay together. So this is the
 * parsing of an expression, in which the XOR of two paths is the precedence of a plus. */
static void KERNEL_add_repeated(const KERNEL_Lists *s, word first, T *sum) {
    enum { DEPTH = 64, COLUMNS = 1024 / sizeof(T) };
    T buffers[DEPTH][COLUMNS] __attribute__((aligned(64)));
    const T *lefts[DEPTH];
    int64_t forks[DEPTH];
    for (word column = 0; column < s->width; column += COLUMNS) {
        const word width = SMALLER(s->width - column, COLUMNS);
        const T *value = 0;
        for (word i = first, top = 0; i >= 0; i = s->nexts[i], top++) {
            const word next = s->nexts[i];
            const int64_t fork =
                next < 0 ? INT64_MAX : s->paths[i / s->ids_a_path] ^ s->paths[next / s->ids_a_path];
            value = s->rows + i / s->ids_a_row * s->width + column;
            for (; top && forks[top - 1] <= fork; value = buffers[--top]) {
                const T *left = lefts[top - 1];
                T *both = buffers[top - 1];
                INDEPENDENT for (word j = 0; j < width; j++) both[j] = left[j] + value[j];
            }
            lefts[top] = value;
            forks[top] = fork;
        }
        INDEPENDENT for (word j = 0; j < width; j++) sum[column + j] = 0 + value[j];
    }
}

/* The list is i = first, nexts[i] and so on, until -1. */
INLINE void KERNEL_add_list(const KERNEL_Lists *s, word first, T *sum) {
    if (s->nexts[first] >= 0) return KERNEL_add_repeated(s, first, sum);
    const word width = s->width;
    const T *row = s->rows + first / s->ids_a_row * width;
    INDEPENDENT for (word j = 0; j < width; j++) sum[j] = 0 + row[j];
}
