/* The arguments that all direct kernels begin with. Of images (the input), kernel and features (the
 * output), `wanted` is computed from the other two. `rows` and `columns` count an image's windows.
 * A row of windows is a "line", and lines are numbered through the whole batch. */
#include "conv/range.h"

enum { IMAGES, WEIGHTS, FEATURES };

typedef struct {
    ThreadPool pool;
    T *images, *kernel, *features;
    word wanted, count, height, width, channels, rows, columns, filters, groups;
    word window[2], strides[2], dilations[2], before[2];
} Convolution;

INLINE word span(const Convolution *c, int axis) {
    return (c->window[axis] - 1) * c->dilations[axis] + 1;
}

/* Those of `count` places, `step` apart from `start` on, that lie in [0, length). */
INLINE Range inside(word start, word step, word count, word length) {
    const word first = start < 0 ? SMALLER(CEILING(-start, step), count) : 0;
    if (start + (count - 1) * step < length) return (Range){first, count};
    return (Range){first, LARGER(CEILING(length - start, step), first)};
}
