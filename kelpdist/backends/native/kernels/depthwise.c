/* As convolution.c, where each channel is a group with one filter. That leaves BLAS only vectors to
 * multiply, so these loops run along the channels instead. */
word KERNEL(const word *args) {
    enum { LANES = 256 };
    static const T padding[LANES];
    T *images = (T *)args[0], *kernel = (T *)args[1], *features = (T *)args[2];
    const word wanted = args[3];
    const Convolution c = *(const Convolution *)(args + 4);
    const word places = c.window[0] * c.window[1], image_size = c.height * c.width * c.channels;
    T totals[LANES]; /* A row is summed apart, so that rounding errors stay small. */

    if (wanted == WEIGHTS) __builtin_memset(kernel, 0, places * c.channels * sizeof(T));
    for (word line = 0; line < c.count * c.rows; line++, features += c.columns * c.channels) {
        const word row = line % c.rows, top = row * c.strides[0] - c.before[0];
        T *image = images + line / c.rows * image_size;
        if (wanted == IMAGES && !row) __builtin_memset(image, 0, image_size * sizeof(T));
        if (wanted == FEATURES) __builtin_memset(features, 0, c.columns * c.channels * sizeof(T));
        for (word place = 0; place < places; place++)
            for (word first = 0; first < c.channels; first += LANES) {
                const word lanes = SMALLER(LANES, c.channels - first);
                const word y = top + place / c.window[1] * c.dilations[0];
                word x = place % c.window[1] * c.dilations[1] - c.before[1];
                T *w = kernel + place * c.channels + first, *f = features + first;
                if (wanted == WEIGHTS) __builtin_memset(totals, 0, lanes * sizeof(T));
                for (word column = 0; column < c.columns; column++) {
                    const int real = y >= 0 && y < c.height && x >= 0 && x < c.width;
                    T *pixel = real ? image + (y * c.width + x) * c.channels + first : (T *)padding;
                    if (wanted == FEATURES)
                        INDEPENDENT for (word l = 0; l < lanes; l++) f[l] += pixel[l] * w[l];
                    else if (wanted == WEIGHTS)
                        INDEPENDENT for (word l = 0; l < lanes; l++) totals[l] += pixel[l] * f[l];
                    else if (real)
                        INDEPENDENT for (word l = 0; l < lanes; l++) pixel[l] += f[l] * w[l];
                    x += c.strides[1], f += c.channels;
                }
                if (wanted == WEIGHTS)
                    for (word l = 0; l < lanes; l++) w[l] += totals[l];
            }
    }
    return 0;
}
