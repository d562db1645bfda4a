/* A convolution or one of its gradients, where each channel is a group with one filter. That leaves
 * no matrices to multiply, so vectors run along the channels, and a few sums stay in registers. */
#include "convolution.h"
#include "simd.h"

enum { MOST_VECTORS = 4 };

typedef struct {
    Convolution c;
    word tasks;
    T *room;
} Job;

/* The terms of a sum: a grid of elements of two arrays, with the steps down and across in each. */
typedef struct {
    word height, width;
    struct {
        const T *at;
        word down, across;
    } a, b;
} Terms;

INLINE void sum_vectors(const int vectors, Terms t, word channel, T *result, int add) {
    vector sums[MOST_VECTORS] = {0};
    for (word i = 0; i < t.height; i++) {
        const T *a = t.a.at + i * t.a.down + channel, *b = t.b.at + i * t.b.down + channel;
        for (word j = 0; j < t.width; j++, a += t.a.across, b += t.b.across)
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[v] = multiply_add(VECTOR_AT(a + v * LANES), VECTOR_AT(b + v * LANES), sums[v]);
    }
    UNROLLED for (int v = 0; v < vectors; v++) {
        if (add) sums[v] += VECTOR_AT(result + channel + v * LANES);
        VECTOR_AT(result + channel + v * LANES) = sums[v];
    }
}

INLINE void sum_products(Terms t, word channels, T *result, int add) {
    word k = 0;
    for (; k + MOST_VECTORS * LANES <= channels; k += MOST_VECTORS * LANES)
        sum_vectors(MOST_VECTORS, t, k, result, add);
    for (; k + 2 * LANES <= channels; k += 2 * LANES) sum_vectors(2, t, k, result, add);
    for (; k + LANES <= channels; k += LANES) sum_vectors(1, t, k, result, add);
    for (; k < channels; k++) {
        T sum = 0;
        for (word i = 0; i < t.height; i++)
            for (word j = 0; j < t.width; j++)
                sum += t.a.at[i * t.a.down + j * t.a.across + k] *
                       t.b.at[i * t.b.down + j * t.b.across + k];
        result[k] = add ? result[k] + sum : sum;
    }
}

/* Along one axis, the places in the window that make one element of the result: how many, the
 * first of them, and the pixel or the feature that it meets. */
typedef struct {
    word count, place, other;
} Taps;

INLINE word common_divisor(word a, word b) {
    for (word rest; b; a = b, b = rest) rest = a % b;
    return a;
}

static Taps taps_of(const Convolution *c, int axis, word at) {
    const word stride = c->strides[axis], gap = c->dilations[axis];
    if (c->wanted == FEATURES) {
        const word start = at * stride - c->before[axis];
        const Range real = inside(start, gap, c->window[axis], axis ? c->width : c->height);
        return (Taps){real.end - real.first, real.first, start + real.first * gap};
    }
    Taps taps = {0};
    for (word place = c->window[axis]; place--;) {
        const word start = at + c->before[axis] - place * gap;
        if (start >= 0 && start % stride == 0 && start / stride < (axis ? c->columns : c->rows))
            taps = (Taps){taps.count + 1, place, start / stride};
    }
    return taps;
}

/* Rows of the features from the images, or rows of the images from the features. */
static void convolve_rows(const void *shared, word task, word thread) {
    enum { STRETCH = 256 };
    const Job *job = shared;
    const Convolution *c = &job->c;
    const int back = c->wanted == IMAGES;
    const word height = back ? c->height : c->rows, width = back ? c->width : c->columns;
    const word source_height = back ? c->rows : c->height, n = c->channels;
    const word source_row = (back ? c->columns : c->width) * n, kernel_row = c->window[1] * n;
    const T *source = back ? c->features : c->images;
    T *target = back ? c->images : c->features;
    word places[2], others[2]; /* From one tap to the next. */
    for (int axis = 0; axis < 2; axis++) {
        const word divisor = common_divisor(c->strides[axis], c->dilations[axis]);
        places[axis] = back ? c->strides[axis] / divisor : 1;
        others[axis] = back ? -c->dilations[axis] / divisor : c->dilations[axis];
    }
    const Range mine = part_of(c->count * height, task, job->tasks);
    for (word left = 0; left < width; left += STRETCH) {
        const word count = SMALLER(STRETCH, width - left);
        Taps across[STRETCH];
        for (word x = 0; x < count; x++) across[x] = taps_of(c, 1, left + x);
        for (word row = mine.first; row < mine.end; row++) {
            const Taps down = taps_of(c, 0, row % height);
            const T *pixels = source + (row / height * source_height + down.other) * source_row;
            const T *weights = c->kernel + down.place * kernel_row;
            for (word x = 0; x < count; x++) {
                const Terms terms = {
                    down.count, across[x].count,
                    {pixels + across[x].other * n, others[0] * source_row, others[1] * n},
                    {weights + across[x].place * n, places[0] * kernel_row, places[1] * n}};
                sum_products(terms, n, target + (row * width + left + x) * n, 0);
            }
        }
    }
}

INLINE PartialSums sums_of(const Job *job) {
    const Convolution *c = &job->c;
    return (PartialSums){c->kernel, job->room, job->tasks, c->window[0] * c->window[1] * c->channels};
}

/* Each line is summed apart, so that rounding errors stay small. */
static void sum_lines(const void *shared, word task, word thread) {
    const Job *job = shared;
    const Convolution *c = &job->c;
    const PartialSums sums = sums_of(job);
    const Range mine = part_of(c->count * c->rows, task, job->tasks);
    const word n = c->channels;
    T *gradient = partial_sum(&sums, task);
    __builtin_memset(gradient, 0, sums.size * sizeof(T));
    for (word line = mine.first; line < mine.end; line++) {
        const word top = line % c->rows * c->strides[0] - c->before[0];
        const Range down = inside(top, c->dilations[0], c->window[0], c->height);
        const T *row = c->images + (line / c->rows * c->height + top) * c->width * n;
        for (word j = 0; j < c->window[1]; j++) {
            const word left = j * c->dilations[1] - c->before[1];
            const Range real = inside(left, c->strides[1], c->columns, c->width);
            for (word i = down.first; i < down.end; i++) {
                const word pixel = i * c->dilations[0] * c->width + left + real.first * c->strides[1];
                const Terms terms = {1, real.end - real.first,
                                     {row + pixel * n, 0, c->strides[1] * n},
                                     {c->features + (line * c->columns + real.first) * n, 0, n}};
                sum_products(terms, n, gradient + (i * c->window[1] + j) * n, 1);
            }
        }
    }
}

word KERNEL(const word *args) {
    const Job job = *(const Job *)args;
    const PartialSums sums = sums_of(&job);
    share_out(job.c.team, job.tasks, job.c.wanted == WEIGHTS ? sum_lines : convolve_rows, &job);
    if (job.c.wanted == WEIGHTS) add_up(job.c.team, &sums);
    return 0;
}
