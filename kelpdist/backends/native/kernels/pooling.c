/* Max pooling (MAXIMA) or average pooling, with vectors along the channels. With BACK it computes
 * the gradient for the images, and `pooled` holds the result's gradient. */
#include "simd.h"

typedef struct {
    word count, height, width, channels, rows, columns;
    word window[2], strides[2], before[2];
} Pooling;

/* The part of one window that lies within the image, and the distances between its pixels. */
typedef struct {
    word height, width, down, across;
} Window;

/* Left as a loop, this becomes one vector operation. Unrolled, it would stay scalar. */
#define EACH_LANE INDEPENDENT ROLLED for (int l = 0; l < lanes; l++)
#define EACH_PIXEL(w)                    \
    for (word i = 0; i < w.height; i++) \
        for (word j = 0, at = i * w.down; j < w.width; j++, at += w.across)

/* Where a is the first maximum, or the first NaN, of the two. */
INLINE mask leads(vector a, vector b) { return (mask)(a >= b) | (mask)(a != a); }

INLINE vector choose(mask first, vector a, vector b) {
    return (vector)((first & (mask)a) | (~first & (mask)b));
}

/* One vector of channels of the usual window: two by two, which no other overlaps. The vector
 * width decides who gets here, so this matches `any_window` to the bit: a sum starts from +0. */
INLINE void square(const T *x, T *gradient, T *pooled, word down, word across) {
    const word at[] = {0, across, down, down + across};
#if MAXIMA
    const vector a = VECTOR_AT(x), b = VECTOR_AT(x + at[1]);
    const vector c = VECTOR_AT(x + at[2]), d = VECTOR_AT(x + at[3]);
    const mask left[] = {leads(a, b), leads(c, d)};
    const vector above = choose(left[0], a, b), below = choose(left[1], c, d);
    const mask upper = leads(above, below);
#if BACK
    const mask whole = (mask)(0 + VECTOR_AT(pooled));
    const mask top = upper & whole, bottom = ~upper & whole;
    const mask shares[] = {top & left[0], top & ~left[0], bottom & left[1], bottom & ~left[1]};
    UNROLLED for (int i = 0; i < 4; i++) VECTOR_AT(gradient + at[i]) = (vector)shares[i];
#else
    VECTOR_AT(pooled) = choose(upper, above, below);
#endif
#elif BACK
    const vector share = 0 + VECTOR_AT(pooled) / 4;
    UNROLLED for (int i = 0; i < 4; i++) VECTOR_AT(gradient + at[i]) = share;
#else
    const int lanes = LANES;
    EACH_LANE pooled[l] = (0. + x[l] + x[at[1] + l] + x[at[2] + l] + x[at[3] + l]) / 4;
#endif
}

/* A row of such windows. A last vector that is not full overlaps the one before. */
INLINE void squares(const T *x, T *gradient, T *pooled, word columns, word down, word n) {
    for (word column = 0; column < columns; column++, x += 2 * n, gradient += 2 * n, pooled += n)
        for (word next = 0; next < n; next += LANES) {
            const word k = SMALLER(next, n - LANES);
            square(x + k, gradient + k, pooled + k, down, n);
        }
}

/* One window of up to 16 channels, whose first pixel is at `corner`. */
INLINE void any_window(const T *images, T *gradient, word corner, T *pooled, Window w, int lanes) {
#if MAXIMA
    const T *x = images + corner;
    T best[16];
    EACH_LANE best[l] = x[l];
    EACH_PIXEL(w) EACH_LANE /* Of -0 and +0, the first stays. */
        best[l] = (best[l] >= x[at + l]) | (best[l] != best[l]) ? best[l] : x[at + l];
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

/* Clears rows of `length`, but for what has been `written` at the start of each. */
INLINE void clear(T *image, word first, word end, word length, word written) {
    if (!written) __builtin_memset(image + first * length, 0, (end - first) * length * sizeof(T));
    else if (written < length)
        for (word y = first; y < end; y++)
            __builtin_memset(image + y * length + written, 0, (length - written) * sizeof(T));
}

word KERNEL(const word *args) {
    const T *images = (const T *)args[0];
    T *gradient = (T *)args[1], *pooled = (T *)args[2];
    const Pooling p = *(const Pooling *)(args + 3);
    Window w = {.down = p.width * p.channels, .across = p.channels};
    int usual = p.channels >= LANES;
    for (int i = 0; i < 2; i++) usual &= p.window[i] == 2 && p.strides[i] == 2 && !p.before[i];

    for (word image = 0; image < p.count; image++) {
        const word start = image * p.height * w.down;
        word ready = 0; /* The rows of the gradient that have been cleared, or written. */
        for (word row = 0; row < p.rows; row++) {
            const word y = row * p.strides[0] - p.before[0], top = LARGER(y, 0);
            w.height = SMALLER(y + p.window[0], p.height) - top;
            const word whole = usual && w.height == 2 ? SMALLER(p.width / 2, p.columns) : 0;
            const word first = start + top * w.down, written = 2 * whole * p.channels;
            squares(images + first, gradient + first, pooled, whole, w.down, p.channels);
            pooled += whole * p.channels;
            if (BACK) clear(gradient + start, ready, top + w.height, w.down, written);
            ready = top + w.height;
            for (word column = whole; column < p.columns; column++, pooled += p.channels) {
                const word x = column * p.strides[1] - p.before[1], left = LARGER(x, 0);
                const word corner = start + top * w.down + left * w.across;
                w.width = SMALLER(x + p.window[1], p.width) - left;
                word c = 0;
                for (; c + 16 <= p.channels; c += 16)
                    any_window(images, gradient, corner + c, pooled + c, w, 16);
                for (; c + 4 <= p.channels; c += 4)
                    any_window(images, gradient, corner + c, pooled + c, w, 4);
                for (; c < p.channels; c++)
                    any_window(images, gradient, corner + c, pooled + c, w, 1);
            }
        }
        if (BACK) clear(gradient + start, ready, p.height, w.down, 0);
    }
    return 0;
}
