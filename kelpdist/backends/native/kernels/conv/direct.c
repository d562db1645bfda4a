/* Direct convolution, and its gradient for the kernel, as an implicit GEMM: both are products with
 * the matrix of the images' patches, which is never formed. The batch is processed one frame at a
 * time (see frames.h). */
#include "conv/geometry.h"
#include "conv/indirect_gemm.h"

#include "conv/block_tree.h"
#include "conv/frames.h"

#if DEPTHWISE
#include "conv/depthwise.h"
#else
#include "conv/grouped.h"
#endif

static void convolve_lines(const void *shared, word task, word thread) {
    const Job *job = shared;
    const Convolution *c = &job->c;
    const word first = task * job->lines, lines = SMALLER(job->lines, c->count * c->rows - first);
    const word windows = lines * c->columns, most = even_part(windows, MOST_WINDOWS, TILE_ROWS);
    word corners[MOST_WINDOWS];
    Frame frame;
    fill(&frame, job, first, lines, thread);
    for (word window = 0; window < windows; window += most) {
        const word count = SMALLER(most, windows - window);
        find_corners(&frame, job, window, count, corners);
        convolve_windows(job, frame.at, corners, count,
                         c->features + (first * c->columns + window) * c->filters);
    }
}

typedef struct {
    const Job *job;
    word slice, thread;
} Worker;

static void sum_block(const void *shared, const Block *block) {
    const Worker *worker = shared;
    const Job *job = worker->job;
    const Convolution *c = &job->c;
    const Range mine = block->units;
    T *gradient = stack_at(block->tree, block->subtree, block->place);
    const word most_lines = even_part(mine.end - mine.first, job->lines, 1);
    word corners[SUMMED_WINDOWS];
    Frame frame;
    for (word first = mine.first; first < mine.end; first += most_lines) {
        const word lines = SMALLER(most_lines, mine.end - first), windows = lines * c->columns;
        const word most = even_part(windows, SUMMED_WINDOWS, TERMS_TOGETHER);
        fill(&frame, job, first, lines, worker->thread);
        for (word window = 0; window < windows; window += most) {
            const word count = SMALLER(most, windows - window);
            find_corners(&frame, job, window, count, corners);
            for (word i = 0; PAIRS && i < count / TERMS; i++) corners[i] = corners[i * TERMS];
            sum_windows(job, frame.at, corners, count,
                        c->features + (first * c->columns + window) * c->filters,
                        worker->slice, gradient, first > mine.first || window);
        }
    }
    for (word place = block->place; place > block->place - block->finished; place--)
        add_slice(job, worker->slice, stack_at(block->tree, block->subtree, place - 1),
                  stack_at(block->tree, block->subtree, place));
}

static void sum_blocks(const void *shared, word task, word thread) {
    const Job *job = shared;
    const Worker worker = {job, task % job->slices, thread};
    sum_subtree(&job->tree, task / job->slices, sum_block, &worker);
}

word KERNEL(const word *args) {
    const Job job = *(const Job *)args;
    const Convolution *c = &job.c;
    find_taps(&job);
    if (c->wanted == FEATURES) {
        prepare_kernel(&job);
        parallel_for(c->pool, CEILING(c->count * c->rows, job.lines), convolve_lines, &job);
    } else {
        parallel_for(c->pool, subtrees_in(&job.tree) * job.slices, sum_blocks, &job);
        add_subtrees(c->pool, &job.tree);
    }
    return 0;
}
