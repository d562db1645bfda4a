/* A copy between arrays whose dense runs lie along different axes, in squares that are transposed
 * in registers. A place in the source's run is a row of the target, and the other way round. */
#include "simd.h"
#include "transpose.h"

enum { SIDE = 64 };

/* Some axes as one: their number, and then each one's size and two strides, the innermost first. */
typedef const word *Axes;

typedef struct {
    const T *source;
    T *target;
    Axes read, written, others;
} Job;

INLINE word length_of(Axes axes) {
    word length = 1;
    for (word axis = 0; axis < axes[0]; axis++) length *= axes[1 + 3 * axis];
    return length;
}

/* The offsets of `count` places from `first` on, in the source (`side` 0) or the target (1). */
static void find_offsets(Axes axes, int side, word first, word count, word *offsets) {
    for (word done = 0; done < count;) {
        word offset = 0, rest = first + done;
        for (word axis = 0; axis < axes[0]; axis++) {
            offset += rest % axes[1 + 3 * axis] * axes[2 + side + 3 * axis];
            rest /= axes[1 + 3 * axis];
        }
        offsets[done++] = offset;
        if (done == count) break;
        for (word at = (first + done - 1) % axes[1] + 1; at < axes[1] && done < count; at++)
            offsets[done++] = offset += axes[2 + side];
    }
}

/* A task reads up to SIDE runs of the source from end to end. */
static void strip(const void *given, word task, word thread) {
    const Job *job = given;
    const word across = length_of(job->read), down = length_of(job->written);
    const word strips = CEILING(down, SIDE), top = task % strips * SIDE;
    const word rows = SMALLER(SIDE, down - top);
    word plane[2], from[SIDE], to[SIDE + LANES];
    for (int side = 0; side < 2; side++) find_offsets(job->others, side, task / strips, 1, plane + side);
    find_offsets(job->written, 0, top, rows, from);
    for (word left = 0; left < across; left += SIDE) {
        const word columns = SMALLER(SIDE, across - left);
        const T *source = job->source + plane[0] + left;
        T *target = job->target + plane[1] + top;
        find_offsets(job->read, 1, left, columns + LANES, to);
        for (word column = 0; column < columns; column += LANES)
            for (word row = 0; row < rows; row += LANES) {
                if (row + LANES <= rows && column + LANES <= columns) {
                    vector square[LANES];
                    UNROLLED for (int i = 0; i < LANES; i++)
                        square[i] = VECTOR_AT(source + from[row + i] + column);
                    /* The processor's own prefetching cannot follow so many short runs. */
                    UNROLLED for (int i = 0; i < LANES; i++) {
                        __builtin_prefetch(source + from[row + i] + column + 2 * LANES, 0, 2);
                        __builtin_prefetch(target + to[column + LANES + i] + row, 1, 2);
                    }
                    transpose_square(square);
                    UNROLLED for (int i = 0; i < LANES; i++)
                        VECTOR_AT(target + to[column + i] + row) = square[i];
                    continue;
                }
                for (word j = column; j < SMALLER(column + LANES, columns); j++)
                    for (word i = row; i < SMALLER(row + LANES, rows); i++)
                        target[to[j] + i] = source[from[i] + j];
            }
    }
}

word KERNEL(const word *args) {
    const ThreadPool pool = *(const ThreadPool *)args;
    const Axes read = args + 4, written = read + 1 + 3 * read[0];
    const Job job = {(const T *)args[2], (T *)args[3], read, written, written + 1 + 3 * written[0]};
    parallel_for(pool, length_of(job.others) * CEILING(length_of(written), SIDE), strip, &job);
    return 0;
}
