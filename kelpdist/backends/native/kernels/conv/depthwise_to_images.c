/* A depthwise convolution's gradient for the images. Each pixel gathers its terms from the windows
 * that it lies in, so it is written once. */
#include "conv/geometry.h"
#include "simd.h"

#include "bfloat16.h"

enum { MOST_VECTORS = 4, STRETCH = 256 };

typedef struct {
    Convolution c;
    word tasks;
} Job;

/* Along one axis, the windows that a pixel lies in: how many, and for the first, the offsets of its
 * feature and of the weight that multiplies the pixel. */
typedef struct {
    word count, feature, weight;
} Taps;

/* From one such window to the next. */
typedef struct {
    word feature, weight;
} Step;

static Taps taps_of(const Convolution *c, int axis, word at) {
    const word stride = c->strides[axis], windows = axis ? c->columns : c->rows;
    Taps taps = {0};
    for (word place = c->window[axis]; place--;) {
        const word start = at + c->before[axis] - place * c->dilations[axis];
        if (start >= 0 && start % stride == 0 && start / stride < windows)
            taps = (Taps){taps.count + 1, start / stride * (axis ? 1 : c->columns) * c->channels,
                          place * (axis ? 1 : c->window[1]) * c->channels};
    }
    return taps;
}

static Step step_of(const Convolution *c, int axis) {
    word divisor = c->strides[axis];
    while (c->strides[axis] % divisor || c->dilations[axis] % divisor) divisor--;
    return (Step){-c->dilations[axis] / divisor * (axis ? 1 : c->columns) * c->channels,
                  c->strides[axis] / divisor * (axis ? 1 : c->window[1]) * c->channels};
}

#define EACH_TERM(f, w)                                                           \
    for (word i = 0; i < down.count; i++)                                         \
        for (word j = 0, f = i * steps[0].feature, w = i * steps[0].weight;       \
             j < across.count; j++, f += steps[1].feature, w += steps[1].weight)

INLINE void gather_vectors(const int vectors, const T *features, const T *weights, Taps down,
                           Taps across, const Step steps[2], T *pixel) {
    vector sums[MOST_VECTORS] = {0};
    EACH_TERM(f, w) UNROLLED for (int v = 0; v < vectors; v++)
        sums[v] = multiply_add(rounded_at(features + f + v * LANES),
                               rounded_at(weights + w + v * LANES), sums[v]);
    UNROLLED for (int v = 0; v < vectors; v++) VECTOR_AT(pixel + v * LANES) = sums[v];
}

INLINE void gather(word n, const T *features, const T *weights, Taps down, Taps across,
                   const Step steps[2], T *pixel) {
    word k = 0;
    for (; k + MOST_VECTORS * LANES <= n; k += MOST_VECTORS * LANES)
        gather_vectors(MOST_VECTORS, features + k, weights + k, down, across, steps, pixel + k);
    for (; k + LANES <= n; k += LANES)
        gather_vectors(1, features + k, weights + k, down, across, steps, pixel + k);
    for (; k < n; k++) {
        vector sum = {0}; /* So that a channel rounds here as it does in a full vector. */
        EACH_TERM(f, w)
            sum = multiply_add(rounded(splat(features[f + k])), rounded(splat(weights[w + k])),
                               sum);
        pixel[k] = sum[0];
    }
}

static void gather_rows(const void *shared, word task, word thread) {
    const Job job = *(const Job *)shared;
    const Convolution *c = &job.c;
    const Step steps[] = {step_of(c, 0), step_of(c, 1)};
    const Range mine = part_of(c->count * c->height, task, job.tasks);
    const word n = c->channels;
    for (word left = 0; left < c->width; left += STRETCH) {
        const word count = SMALLER(STRETCH, c->width - left);
        Taps across[STRETCH];
        for (word x = 0; x < count; x++) across[x] = taps_of(c, 1, left + x);
        for (word row = mine.first; row < mine.end; row++) {
            const Taps down = taps_of(c, 0, row % c->height);
            const T *features = c->features + row / c->height * c->rows * c->columns * n;
            for (word x = 0; x < count; x++)
                gather(n, features + down.feature + across[x].feature,
                       c->kernel + down.weight + across[x].weight, down, across[x], steps,
                       c->images + (row * c->width + left + x) * n);
        }
    }
}

word KERNEL(const word *args) {
    const Job job = *(const Job *)args;
    parallel_for(job.c.pool, job.tasks, gather_rows, &job);
    return 0;
}
