/* A convolution, or its gradient for the kernel. With a row for each window and a column for each
 * weight of a filter, the images are a matrix of patches, and both are products with it. Its
 * elements are read where they lie: in the images, or in a "frame", which is a copy of a few lines'
 * pixels with the padding around them. */
#include "convolution.h"
#include "scattered.h"

enum { MOST_LINES = 512, MOST_WINDOWS = 384, SUMMED_WINDOWS = 192 };

typedef struct {
    Convolution c;
    word lines;                    /* Those of one frame. */
    word frame_size, width, pitch; /* A frame's elements (0 for none), and a row's and a pixel's. */
    word parts, slices;            /* Of the lines and of the weights, for the kernel's gradient. */
    T *frames, *room;
    word *taps; /* From a window's corner to the element that each weight meets. */
} Job;

typedef struct {
    const T *at;
    word starts[MOST_LINES];
} Frame;

INLINE word weights_of(const Convolution *c) {
    return c->window[0] * c->window[1] * (c->channels / c->groups);
}

INLINE PartialSums sums_of(const Job *job) {
    return (PartialSums){job->c.kernel, job->room, job->parts, weights_of(&job->c) * job->c.filters};
}

static void frame_row(const Job *job, word image, word y, T *row) {
    const Convolution *c = &job->c;
    const word pitch = job->pitch, length = y >= 0 && y < c->height ? c->width : 0;
    const Range real = inside(-c->before[1], 1, job->width / pitch, length);
    __builtin_memset(row, 0, real.first * pitch * sizeof(T));
    const word together = pitch == c->channels ? real.end - real.first : 1;
    for (word x = real.first; x < real.end; x += together) {
        const word pixel = (image * c->height + y) * c->width + x - c->before[1];
        __builtin_memcpy(row + x * pitch, c->images + pixel * c->channels,
                         together * c->channels * sizeof(T));
    }
    __builtin_memset(row + real.end * pitch, 0, (job->width - real.end * pitch) * sizeof(T));
}

static void fill(Frame *frame, const Job *job, word first, word lines, word thread) {
    const Convolution *c = &job->c;
    T *room = job->frames + thread * job->frame_size;
    frame->at = job->frame_size ? room : c->images;
    word image = first / c->rows, row = first % c->rows, filled = 0;
    for (word i = 0; i < lines; i++) {
        const word top = row * c->strides[0] - c->before[0], height = span(c, 0);
        if (job->frame_size) {
            const word shared = i && row ? LARGER(height - c->strides[0], 0) : 0;
            frame->starts[i] = (filled - shared) * job->width;
            for (word y = shared; y < height; y++)
                frame_row(job, image, top + y, room + filled++ * job->width);
        } else
            frame->starts[i] = (image * c->height + top) * job->width;
        if (++row == c->rows) row = 0, image++;
    }
}

static void find_corners(const Frame *frame, const Job *job, word first, word count, word *corners) {
    const word columns = job->c.columns, step = job->c.strides[1] * job->pitch;
    for (word i = 0, line = first / columns, column = first % columns; i < count; i++) {
        corners[i] = frame->starts[line] + column * step;
        if (++column == columns) column = 0, line++;
    }
}

/* The packed kernel: for each group, pieces of a filter's weights, in panels. */
INLINE word piece_length(const Convolution *c) { return even_part(weights_of(c), MOST_STEPS, 4); }

INLINE T *packed_piece(const Job *job, word group, word weight) {
    const Convolution *c = &job->c;
    return job->room + (group * weights_of(c) + weight) * whole_panels(c->filters / c->groups);
}

static void pack_piece(const void *shared, word task, word thread) {
    const Job *job = shared;
    const Convolution *c = &job->c;
    const word n = c->filters / c->groups, group = task % c->groups;
    const word weight = task / c->groups * piece_length(c);
    pack_panels(n, SMALLER(piece_length(c), weights_of(c) - weight),
                from((Matrix){c->kernel, c->filters, 1}, weight, group * n),
                packed_piece(job, group, weight));
}

static void convolve_lines(const void *shared, word task, word thread) {
    const Job *job = shared;
    const Convolution *c = &job->c;
    const word first = task * job->lines, lines = SMALLER(job->lines, c->count * c->rows - first);
    const word n = c->filters / c->groups, weights = weights_of(c), piece = piece_length(c);
    const word windows = lines * c->columns, most = even_part(windows, MOST_WINDOWS, TILE_ROWS);
    const Matrix features = {c->features + first * c->columns * c->filters, c->filters, 1};
    word corners[MOST_WINDOWS];
    Frame frame;
    fill(&frame, job, first, lines, thread);
    for (word window = 0; window < windows; window += most) {
        const word m = SMALLER(most, windows - window);
        find_corners(&frame, job, window, m, corners);
        for (word group = 0; group < c->groups; group++)
            for (word weight = 0; weight < weights; weight += piece) {
                const word depth = SMALLER(piece, weights - weight);
                const T *pixels = frame.at + group * (c->channels / c->groups);
                multiply_scattered(m, n, depth, (Scattered){pixels, corners, job->taps + weight},
                                   (Matrix){packed_piece(job, group, weight), PANEL, PANEL * depth},
                                   from(features, window, group * n), weight > 0);
            }
    }
}

/* Adds some windows' share to some of the rows of a kernel's gradient, counted through all groups. */
static void add_windows(const Job *job, const Frame *frame, const word *corners, word windows,
                        T *features, Range rows, T *gradient, int add) {
    const Convolution *c = &job->c;
    const word n = c->filters / c->groups, weights = weights_of(c);
    const word most_width = even_part(n, BLOCK_OF_B / SUMMED_WINDOWS, PANEL);
    T block[BLOCK_OF_B] __attribute__((aligned(64)));
    for (word row = rows.first, m; row < rows.end; row += m) {
        const word group = row / weights, weight = row % weights;
        const T *pixels = frame->at + group * (c->channels / c->groups);
        m = SMALLER(weights - weight, rows.end - row);
        for (word j = 0; j < n; j += most_width) {
            const word width = SMALLER(most_width, n - j), filter = group * n + j;
            /* Short rows of whole vectors are as good as packed. */
            const Matrix panels =
                n % LANES == 0 && c->filters <= 4 * PANEL
                    ? (Matrix){features + filter, c->filters, PANEL}
                    : pack_panels(width, windows, (Matrix){features + filter, c->filters, 1}, block);
            multiply_scattered(m, width, windows, (Scattered){pixels, job->taps + weight, corners},
                               panels, from((Matrix){gradient, c->filters, 1}, weight, filter), add);
        }
    }
}

static void sum_lines(const void *shared, word task, word thread) {
    const Job *job = shared;
    const Convolution *c = &job->c;
    const word part = task / job->slices;
    const Range mine = part_of(c->count * c->rows, part, job->parts);
    const Range rows = part_of(c->groups * weights_of(c), task % job->slices, job->slices);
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
            add_windows(job, &frame, corners, count,
                        c->features + (first * c->columns + window) * c->filters, rows,
                        partial_sum(&sums, part), first > mine.first || window);
        }
    }
}

word KERNEL(const word *args) {
    const Job job = *(const Job *)args;
    const Convolution *c = &job.c;
    word *tap = job.taps;
    for (word y = 0; y < span(c, 0); y += c->dilations[0])
        for (word x = 0; x < span(c, 1); x += c->dilations[1])
            for (word channel = 0; channel < c->channels / c->groups; channel++)
                *tap++ = y * job.width + x * job.pitch + channel;
    if (c->wanted == FEATURES) {
        share_out(c->team, c->groups * CEILING(weights_of(c), piece_length(c)), pack_piece, &job);
        share_out(c->team, CEILING(c->count * c->rows, job.lines), convolve_lines, &job);
    } else {
        const PartialSums sums = sums_of(&job);
        share_out(c->team, job.parts * job.slices, sum_lines, &job);
        add_up(c->team, &sums);
    }
    return 0;
}
