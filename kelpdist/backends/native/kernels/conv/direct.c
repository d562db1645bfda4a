/* Direct convolution, and its gradient for the kernel, as an implicit GEMM: both are products with
 * the matrix of the images' patches, which is never formed. The batch is processed one frame at a
 * time (see frames.h). */
#include "conv/geometry.h"
#include "conv/frames.h"
#include "conv/indirect_gemm.h"

#if DEPTHWISE
#include "conv/depthwise.h"
#else
#include "conv/grouped.h"
#endif

INLINE PartialSums sums_of(const Job *job) {
    const Convolution *c = &job->c;
    return (PartialSums){c->kernel, job->scratch, job->parts, weights_of(c) * c->filters};
}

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

static void sum_lines(const void *shared, word task, word thread) {
    const Job *job = shared;
    const Convolution *c = &job->c;
    const word part = task / job->slices;
    const Range mine = part_of(c->count * c->rows, part, job->parts);
    const PartialSums sums = sums_of(job);
    const word most_lines = even_part(mine.end - mine.first, job->lines, 1);
    word corners[SUMMED_WINDOWS];
    Frame frame;
    for (word first = mine.first; first < mine.end; first += most_lines) {
        const word lines = SMALLER(most_lines, mine.end - first), windows = lines * c->columns;
        const word most = even_part(windows, SUMMED_WINDOWS, 1);
        fill(&frame, job, first, lines, thread);
        for (word window = 0; window < windows; window += most) {
            const word count = SMALLER(most, windows - window);
            find_corners(&frame, job, window, count, corners);
            sum_windows(job, frame.at, corners, count,
                        c->features + (first * c->columns + window) * c->filters,
                        task % job->slices, partial_sum(&sums, part), first > mine.first || window);
        }
    }
}

word KERNEL(const word *args) {
    const Job job = *(const Job *)args;
    const Convolution *c = &job.c;
    find_taps(&job);
    if (c->wanted == FEATURES) {
        prepare_kernel(&job);
        parallel_for(c->pool, CEILING(c->count * c->rows, job.lines), convolve_lines, &job);
    } else {
        const PartialSums sums = sums_of(&job);
        parallel_for(c->pool, job.parts * job.slices, sum_lines, &job);
        add_up(c->pool, &sums);
    }
    return 0;
}
