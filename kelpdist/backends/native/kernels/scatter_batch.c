/* A sum as in scatter.c, where the indices come from a batch, whose tree gives its order. */
typedef struct {
    ThreadPool pool;
    const T *rows;
    const int64_t *indices;
    T *table;
    int64_t *firsts, *nexts, *paths; /* Scratch. */
    word outer, length, inner, count, batch, tasks;
} KERNEL_Scatter;

static void KERNEL_find_paths(int64_t *paths, word rows, int64_t path, int64_t bit) {
    const word first = (rows + 1) / 2;
    *paths = path;
    if (first > 1) KERNEL_find_paths(paths, first, path, bit / 2);
    if (rows > 1) KERNEL_find_paths(paths + first, rows - first, path | bit, bit / 2);
}

static void KERNEL_task(const void *job, word task, word thread) {
    const KERNEL_Scatter *s = job;
    KERNEL_Lists lists = {s->rows, s->nexts, s->paths, s->inner, 1, s->count / s->batch};
    const word start = s->length * task / s->tasks, stop = s->length * (task + 1) / s->tasks;
    for (word o = 0; o < s->outer; o++, lists.rows += s->count * s->inner)
        for (word id = start; id < stop; id++) {
            T *sum = s->table + (o * s->length + id) * s->inner;
            if (s->firsts[id] >= 0)
                KERNEL_add_list(&lists, s->firsts[id], sum);
            else
                __builtin_memset(sum, 0, s->inner * sizeof(T));
        }
}

word KERNEL(const word *args) {
    const KERNEL_Scatter s = *(const KERNEL_Scatter *)args;
    if (any_outside(s.indices, s.count, s.length)) return 1;
    __builtin_memset(s.firsts, -1, s.length * sizeof *s.firsts);
    for (word i = s.count - 1; i >= 0; i--) {
        s.nexts[i] = s.firsts[s.indices[i]];
        s.firsts[s.indices[i]] = i;
    }
    KERNEL_find_paths(s.paths, s.batch, 0, (int64_t)1 << 61);
    parallel_for(s.pool, s.tasks, KERNEL_task, &s);
    return 0;
}
