/* With a row for each window and a column for each weight of a filter, the images are a matrix of
 * patches. Its elements are read where they lie: in the images, or in a "frame", which is a copy of
 * a few lines' pixels with the padding around them. With BFLOAT16 there always is a frame, and it
 * holds packed elements. */
enum { MOST_LINES = 384, MOST_WINDOWS = 384, SUMMED_WINDOWS = 96 };

typedef struct {
    Convolution c;
    word flipped;                   /* The kernel is read backwards, with filters for channels. */
    word lines;                    /* Those of one frame. */
    word frame_size, width, pitch; /* A frame's elements (0 for none), and a row's and a pixel's. */
    word first_row, rows, slices;  /* What is wanted of the kernel's gradient, and in what parts. */
    T *frames, *scratch;
    word *taps; /* From a window's corner to the element that each weight multiplies. */
    BlockTree tree;
} Job;

typedef struct {
    const T *at;
    word starts[MOST_LINES];
} Frame;

INLINE word weights_of(const Convolution *c) {
    return c->window[0] * c->window[1] * (c->channels / c->groups);
}

/* Pairs lie along the sum. That is over the channels, or for the kernel over the windows. */
INLINE word channels_an_element(const Convolution *c) { return c->wanted == FEATURES ? TERMS : 1; }

INLINE Range rows_of(const Job *job, word slice) {
    const Range part = part_of(job->rows, slice, job->slices);
    return (Range){job->first_row + part.first, job->first_row + part.end};
}

static void find_taps(const Job *job) {
    const Convolution *c = &job->c;
    const word depth = c->channels / c->groups / channels_an_element(c);
    word *tap = job->taps;
    for (word y = 0; y < span(c, 0); y += c->dilations[0])
        for (word x = 0; x < span(c, 1); x += c->dilations[1])
            for (word channel = 0; channel < depth; channel++)
                *tap++ = y * job->width + x * job->pitch + channel;
}

INLINE void copy_channels(const Convolution *c, T *source, T *target, word count) {
#if BFLOAT16
    if (!PAIRS || c->wanted == FEATURES) return pack_rows(1, count, (Matrix){source}, target, 0, 0);
#endif
    __builtin_memcpy(target, source, count * sizeof(T));
}

/* Pairs each pixel of a row with the one that takes its place in the next window. */
INLINE void pair_windows(const Job *job, T *row) {
#if PAIRS
    const word step = job->c.strides[1] * job->pitch;
    for (word left = job->width - step; left > 0; left -= LANES, row += LANES)
        store_some(row, left, packed_down(row, left, TERMS, step, 0));
#endif
}

static void frame_row(const Job *job, Range real, word image, word y, T *row) {
    const Convolution *c = &job->c;
    const word pitch = job->pitch;
    if (y < 0 || y >= c->height) real = (Range){0, 0};
    const word together = pitch * channels_an_element(c) == c->channels ? real.end - real.first : 1;
    __builtin_memset(row, 0, real.first * pitch * sizeof(T));
    for (word x = real.first; x < real.end; x += together) {
        const word pixel = (image * c->height + y) * c->width + x - c->before[1];
        copy_channels(c, c->images + pixel * c->channels, row + x * pitch, together * c->channels);
    }
    __builtin_memset(row + real.end * pitch, 0, (job->width - real.end * pitch) * sizeof(T));
    if (c->wanted == WEIGHTS) pair_windows(job, row);
}

static void fill(Frame *frame, const Job *job, word first, word lines, word thread) {
    const Convolution *c = &job->c;
    const Range real = inside(-c->before[1], 1, job->width / job->pitch, c->width);
    T *scratch = job->frames + thread * job->frame_size;
    frame->at = job->frame_size ? scratch : c->images;
    word image = first / c->rows, row = first % c->rows, filled = 0;
    for (word i = 0; i < lines; i++) {
        const word top = row * c->strides[0] - c->before[0], height = span(c, 0);
        if (job->frame_size) {
            const word shared = i && row ? LARGER(height - c->strides[0], 0) : 0;
            frame->starts[i] = (filled - shared) * job->width;
            for (word y = shared; y < height; y++)
                frame_row(job, real, image, top + y, scratch + filled++ * job->width);
        } else
            frame->starts[i] = (image * c->height + top) * job->width;
        if (++row == c->rows) row = 0, image++;
    }
}

static void find_corners(const Frame *frame, const Job *job, word first, word count,
                         word *corners) {
    const word columns = job->c.columns, step = job->c.strides[1] * job->pitch;
    for (word line = first / columns, column = first % columns; count; line++, column = 0) {
        const word run = SMALLER(columns - column, count);
        const word start = frame->starts[line] + column * step;
        for (word i = 0; i < run; i++) corners[i] = start + i * step;
        corners += run, count -= run;
    }
}
