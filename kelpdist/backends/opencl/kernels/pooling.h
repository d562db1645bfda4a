#ifndef POOLING_H
#define POOLING_H
/* `rows` and `columns` count the windows. */
typedef struct {
    word count, height, width, channels, rows, columns;
    word window[2], strides[2], before[2];
} Pooling;

/* The part of one window that lies within the image. */
typedef struct {
    word top, bottom, left, right;
} Window;

INLINE Window window_at(const Pooling p, word row, word column) {
    const word y = row * p.strides[0] - p.before[0], x = column * p.strides[1] - p.before[1];
    const Window w = {max(y, (word)0), min(y + p.window[0], p.height), max(x, (word)0),
                      min(x + p.window[1], p.width)};
    return w;
}

INLINE word pixels_in(const Window w) { return (w.bottom - w.top) * (w.right - w.left); }

/* `at` is where the pixel's channels start, among all images. */
#define EACH_PIXEL(p, image, w)                                                          \
    for (word i = w.top; i < w.bottom; i++)                                              \
        for (word j = w.left, at = ((image * p.height + i) * p.width + j) * p.channels; \
             j < w.right; j++, at += p.channels)
#endif
