/* The arguments that all direct kernels begin with. Of images (the input), kernel and features (the
 * output), `wanted` is computed from the other two. `rows` and `columns` count an image's windows.
 * A row of windows is a "line", and lines are numbered through the whole batch. */
enum { IMAGES, WEIGHTS, FEATURES };

typedef struct {
    ThreadPool pool;
    T *images, *kernel, *features;
    word wanted, count, height, width, channels, rows, columns, filters, groups;
    word window[2], strides[2], dilations[2], before[2];
} Convolution;

typedef struct {
    word first, end;
} Range;

INLINE Range part_of(word total, word part, word parts) {
    return (Range){total * part / parts, total * (part + 1) / parts};
}

INLINE word span(const Convolution *c, int axis) {
    return (c->window[axis] - 1) * c->dilations[axis] + 1;
}

/* Those of `count` places, `step` apart from `start` on, that lie in [0, length). */
INLINE Range inside(word start, word step, word count, word length) {
    const word first = start < 0 ? SMALLER(CEILING(-start, step), count) : 0;
    if (start + (count - 1) * step < length) return (Range){first, count};
    return (Range){first, LARGER(CEILING(length - start, step), first)};
}

/* The kernel's gradient is summed in parts, whose number does not depend on that of the threads.
 * They are added in order. */
typedef struct {
    T *total, *parts;
    word count, size;
} PartialSums;

enum { ADDED_AT_ONCE = 2048 };

INLINE T *partial_sum(const PartialSums *sums, word part) {
    return part ? sums->parts + (part - 1) * sums->size : sums->total;
}

static void add_some(const void *job, word task, word thread) {
    const PartialSums sums = *(const PartialSums *)job;
    const word first = task * ADDED_AT_ONCE, end = SMALLER(first + ADDED_AT_ONCE, sums.size);
    for (word part = 1; part < sums.count; part++)
        INDEPENDENT for (word i = first; i < end; i++) sums.total[i] += partial_sum(&sums, part)[i];
}

INLINE void add_up(ThreadPool pool, const PartialSums *sums) {
    if (sums->count > 1) parallel_for(pool, CEILING(sums->size, ADDED_AT_ONCE), add_some, sums);
}
