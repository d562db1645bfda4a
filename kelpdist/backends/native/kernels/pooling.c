/* Pools images by their windows' maxima (MAXIMA) or means. Going BACK, it computes the gradient
 * for the images, where `pooled` is that of the result. */
#ifndef POOLING_SHARED
#define POOLING_SHARED
typedef struct {
    word count, height, width, channels, rows, columns;
    word window[2], strides[2], before[2];
} Pooling;

/* The part of one window that lies within the image, and the distances between its pixels. */
typedef struct {
    word height, width, down, across;
} Window;

/* Left as a loop, this becomes one vector operation. Unrolled, it would stay scalar. */
#define EACH_LANE INDEPENDENT _Pragma("GCC unroll 1") for (int l = 0; l < lanes; l++)
#define EACH_PIXEL(w)                    \
    for (word i = 0; i < w.height; i++) \
        for (word j = 0, at = i * w.down; j < w.width; j++, at += w.across)
#endif

/* One window of up to 16 channels, whose first pixel is at `corner`. */
INLINE void KERNEL_window(const T *images, T *gradient, word corner, T *pooled, Window w,
                          int lanes) {
#if MAXIMA
    const T *x = images + corner;
    T best[16];
    EACH_LANE best[l] = x[l];
    EACH_PIXEL(w) EACH_LANE best[l] = LARGER(best[l], x[at + l]);
#if BACK
    T left[16]; /* The first maximum takes it all, and leaves zero for the others. */
    EACH_LANE left[l] = pooled[l];
    EACH_PIXEL(w) EACH_LANE {
        const T pixel = x[at + l], share = (pixel == best[l]) | (pixel != pixel) ? left[l] : 0;
        left[l] = (pixel == best[l]) | (pixel != pixel) ? 0 : left[l];
        gradient[corner + at + l] += share;
    }
#else
    EACH_LANE pooled[l] = best[l];
#endif
#elif BACK
    T share[16];
    EACH_LANE share[l] = pooled[l] / (w.height * w.width);
    EACH_PIXEL(w) EACH_LANE gradient[corner + at + l] += share[l];
#else
    double total[16];
    EACH_LANE total[l] = 0;
    EACH_PIXEL(w) EACH_LANE total[l] += images[corner + at + l];
    EACH_LANE pooled[l] = total[l] / (w.height * w.width);
#endif
}

word KERNEL(const word *args) {
    const T *images = (const T *)args[0];
    T *gradient = (T *)args[1], *pooled = (T *)args[2];
    const Pooling p = *(const Pooling *)(args + 3);
    Window w = {.down = p.width * p.channels, .across = p.channels};

    for (word image = 0; image < p.count; image++) {
        const word start = image * p.height * w.down;
        if (BACK) __builtin_memset(gradient + start, 0, p.height * w.down * sizeof(T));
        for (word row = 0; row < p.rows; row++) {
            const word y = row * p.strides[0] - p.before[0], top = LARGER(y, 0);
            w.height = SMALLER(y + p.window[0], p.height) - top;
            for (word column = 0; column < p.columns; column++, pooled += p.channels) {
                const word x = column * p.strides[1] - p.before[1], left = LARGER(x, 0);
                const word corner = start + top * w.down + left * w.across;
                w.width = SMALLER(x + p.window[1], p.width) - left;
                word c = 0;
                for (; c + 16 <= p.channels; c += 16)
                    KERNEL_window(images, gradient, corner + c, pooled + c, w, 16);
                for (; c + 4 <= p.channels; c += 4)
                    KERNEL_window(images, gradient, corner + c, pooled + c, w, 4);
                for (; c < p.channels; c++)
                    KERNEL_window(images, gradient, corner + c, pooled + c, w, 1);
            }
        }
    }
    return 0;
}
