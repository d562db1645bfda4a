/* A convolution's gradient for the images, by GEMM and col2im. The features times the transposed
 * kernel are the patches' gradients, a block of which is added to the pixels while it is in the
 * cache.
 *
 * Windows are taken from first to last, and weights from last to first. Each pixel then gets its
 * terms in the same order, wherever the blocks and the tasks begin. */
#include "conv/geometry.h"
#include "conv/indirect_gemm.h"

enum { MOST_WINDOWS = 192, MOST_WEIGHTS = 96, MOST_TRANSPOSED_STEPS = 160 };

typedef struct {
    Convolution c;
    word tasks;
    T *packed; /* For each group, and each piece of its filters, all weights in panels. */
    word depth, weights, n, piece; /* Of a group: channels, a filter's weights, and filters. */
    word ones[MOST_STEPS], rows[MOST_WINDOWS]; /* Multiples of 1, and of `left_operand`'s pitch. */
} Job;

/* Too few channels to fill a vector are added along the lines, so their block is transposed. */
INLINE int is_transposed(const Job *job) { return job->depth < 8; }

INLINE T *packed_piece(const Job *job, word group, word filter) {
    return job->packed + (group * job->n + filter) * whole_panels(job->weights);
}

static void pack_some(const void *shared, word task, word thread) {
    const Job *job = shared;
    const word group = task % job->c.groups, weight = task / job->c.groups * MOST_WEIGHTS;
    const Matrix kernel = {job->c.kernel, 1, job->c.filters};
    for (word filter = 0; filter < job->n; filter += job->piece) {
        const word depth = SMALLER(job->piece, job->n - filter);
        pack_operand(SMALLER(MOST_WEIGHTS, job->weights - weight), depth,
                     from(kernel, group * job->n + filter, weight),
                     packed_piece(job, group, filter) + weight * packed_length(depth));
    }
}

/* Rows of `depth` filters, of the features or of the kernel. They are copied only to be rounded. */
INLINE Indirect left_operand(const Job *job, word m, word depth, T *rows, T *copy) {
#if BFLOAT16
    pack_rows(m, depth, (Matrix){rows, job->c.filters, 1}, copy, job->rows[1], -0.0f);
    rows = copy;
#endif
    return (Indirect){rows, job->rows, job->ones};
}

/* Returns the block, with a row for each window. */
static Matrix multiply_block(const Job *job, word group, Range windows, Range weights, T *block) {
    const Convolution *c = &job->c;
    const word m = windows.end - windows.first, n = weights.end - weights.first;
    T panels[MOST_WINDOWS * MOST_TRANSPOSED_STEPS] __attribute__((aligned(64)));
    T copy[BFLOAT16 ? MOST_WINDOWS * MOST_STEPS / TERMS : 1] __attribute__((aligned(64)));
    for (word filter = 0; filter < job->n; filter += job->piece) {
        const word depth = SMALLER(job->piece, job->n - filter), first = group * job->n + filter;
        T *features = c->features + windows.first * c->filters + first;
        const word steps = packed_length(depth);
        if (is_transposed(job)) {
            T *kernel = c->kernel + weights.first * c->filters + first;
            multiply_indirect(n, m, steps, left_operand(job, n, depth, kernel, copy),
                              pack_operand(m, depth, (Matrix){features, 1, c->filters}, panels),
                              (Matrix){block, MOST_WINDOWS, 1}, filter > 0, no_prefetch(block));
        } else {
            T *kernel = packed_piece(job, group, filter) + weights.first * steps;
            multiply_indirect(m, n, steps, left_operand(job, m, depth, features, copy),
                              (Matrix){kernel, PANEL, PANEL * steps},
                              (Matrix){block, MOST_WEIGHTS, 1}, filter > 0, no_prefetch(block));
        }
    }
    return is_transposed(job) ? (Matrix){block, 1, MOST_WINDOWS} : (Matrix){block, MOST_WEIGHTS, 1};
}

INLINE void add_pixels(T *restrict pixels, word step, Matrix block, word count, word channels) {
    if (block.across == 1)
        for (word i = 0; i < count; i++, pixels += step, block.at += block.down) {
            word k = 0;
            for (; k + LANES <= channels; k += LANES)
                VECTOR_AT(pixels + k) += VECTOR_AT(block.at + k);
            for (; k < channels; k++) pixels[k] += block.at[k];
        }
    else if (step == 1)
        for (word i = 0; i < count; i++) pixels[i] += block.at[i];
    else
        for (word k = 0; k < channels; k++, block.at += block.across)
            for (word i = 0; i < count; i++) pixels[i * step + k] += block.at[i];
}

/* Adds a block to those of its pixels that are in `mine`, a range of the batch's rows of pixels. */
static void col2im(const Job *job, word group, Range windows, Range weights, Matrix block,
                   Range mine) {
    const Convolution *c = &job->c;
    for (word end = weights.end, first; end > weights.first; end = first) {
        const word place = (end - 1) / job->depth;
        const word down = place / c->window[1] * c->dilations[0] - c->before[0];
        const word across = place % c->window[1] * c->dilations[1] - c->before[1];
        const Range real = inside(across, c->strides[1], c->columns, c->width);
        first = LARGER(place * job->depth, weights.first);
        T *channel = c->images + (group - place) * job->depth + first;

        const word line = windows.first / c->columns;
        word top = line / c->rows * c->height, row = line % c->rows;
        for (word start = line * c->columns; start < windows.end; start += c->columns) {
            const word y = row * c->strides[0] + down;
            const word left = LARGER(real.first, windows.first - start);
            const word right = SMALLER(real.end, windows.end - start);
            if (y >= 0 && y < c->height && top + y >= mine.first && top + y < mine.end) {
                const word pixel = (top + y) * c->width + left * c->strides[1] + across;
                add_pixels(channel + pixel * c->channels, c->strides[1] * c->channels,
                           from(block, start + left - windows.first, first - weights.first),
                           right - left, end - first);
            }
            if (++row == c->rows) row = 0, top += c->height;
        }
    }
}

/* The first line whose top, or the row `reach` below that, is not above a row of pixels. */
static word first_line(const Convolution *c, word row, word reach) {
    const word y = row % c->height;
    const word above = y ? inside(reach - c->before[0] - y, c->strides[0], c->rows, 0).first : 0;
    return row / c->height * c->rows + above;
}

static void col2im_rows(const void *shared, word task, word thread) {
    const Job *job = shared;
    const Convolution *c = &job->c;
    /* A window that reaches into two tasks is computed by both, so whole images are better. */
    const word unit = job->tasks <= c->count ? c->height : 1, length = c->width * c->channels;
    const Range units = part_of(c->count * c->height / unit, task, job->tasks);
    const Range mine = {units.first * unit, units.end * unit};
    const word begin = first_line(c, mine.first, span(c, 0) - 1) * c->columns;
    const word end = first_line(c, mine.end, 0) * c->columns;
    T block[MOST_WINDOWS * MOST_WEIGHTS] __attribute__((aligned(64)));

    for (word window = begin, cleared = mine.first;; window += MOST_WINDOWS) {
        const Range windows = {window, SMALLER(window + MOST_WINDOWS, end)};
        /* Rows are cleared only when their turn has come, so that they stay in the cache. */
        const word line = windows.end / c->columns;
        const word bottom = line % c->rows * c->strides[0] + span(c, 0);
        const word needed = line / c->rows * c->height + SMALLER(bottom, c->height);
        for (; cleared < mine.end && (cleared < needed || window >= end); cleared++)
            __builtin_memset(c->images + cleared * length, 0, length * sizeof(T));
        if (window >= end) return;
        for (word group = 0; group < c->groups; group++)
            for (word piece = CEILING(job->weights, MOST_WEIGHTS); piece--;) {
                const Range weights = {piece * MOST_WEIGHTS,
                                       SMALLER((piece + 1) * MOST_WEIGHTS, job->weights)};
                col2im(job, group, windows, weights,
                       multiply_block(job, group, windows, weights, block), mine);
            }
    }
}

word KERNEL(const word *args) {
    Job job;
    __builtin_memcpy(&job, args, __builtin_offsetof(Job, depth));
    const Convolution *c = &job.c;
    job.depth = c->channels / c->groups, job.n = c->filters / c->groups;
    job.weights = c->window[0] * c->window[1] * job.depth;
    job.piece = even_part(job.n, is_transposed(&job) ? MOST_TRANSPOSED_STEPS : MOST_STEPS, 4);
    for (word i = 0; i < MOST_STEPS; i++) job.ones[i] = i;
    const word pitch = BFLOAT16 ? packed_length(job.piece) : c->filters;
    for (word i = 0; i < MOST_WINDOWS; i++) job.rows[i] = i * pitch;
    if (!is_transposed(&job))
        parallel_for(c->pool, c->groups * CEILING(job.weights, MOST_WEIGHTS), pack_some, &job);
    parallel_for(c->pool, job.tasks, col2im_rows, &job);
    return 0;
}
