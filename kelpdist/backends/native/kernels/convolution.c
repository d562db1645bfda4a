/* A convolution or one of its gradients: of images, kernel and features, `wanted` is computed from
 * the other two. With a row for each window and a column for each weight of a filter, the images
 * are a matrix of patches, and all three are matrix products. Only one block of that matrix exists
 * at a time, on the stack, so BLAS finds it in the cache. */

/* Copies `count` elements out of an image's row of `length`, from `at` on, with zeros for those
 * beyond its ends. Or, going `back`, adds them to the row. */
INLINE void KERNEL_move(T *restrict part, T *restrict row, word length, word at, word step,
                        word count, int back) {
    word first = 0, last = count;
    if (at < 0) first = SMALLER((step - 1 - at) / step, count);
    if (at + (count - 1) * step >= length) last = LARGER((length - at + step - 1) / step, first);
    if (back) {
        for (word i = first; i < last; i++) row[at + i * step] += part[i];
        return;
    }
    for (word i = 0; i < first; i++) part[i] = 0;
    for (word i = first; i < last; i++) part[i] = row[at + i * step];
    for (word i = last; i < count; i++) part[i] = 0;
}

/* Fills a block from the images (im2col), or adds it `back` to them (col2im). */
static void KERNEL_unfold(const Convolution c, const Patches p, T *images, T *block, int back) {
    const word depth = c.channels / c.groups, length = c.width * c.channels;
    const word step = c.strides[1] * c.channels;
    for (word k = 0, count; k < p.weights; k += count) {
        const word weight = p.first_weight + k, place = weight / depth;
        const word down = place / c.window[1] * c.dilations[0] - c.before[0];
        const word across = (place % c.window[1] * c.dilations[1] - c.before[1]) * c.channels +
                            p.group * depth + weight % depth;
        count = p.transposed ? 1 : SMALLER(p.run - weight % p.run, p.weights - k);

        word column = p.first_window % c.columns, row = p.first_window / c.columns % c.rows;
        T *image = images + p.first_window / c.columns / c.rows * c.height * length;
        for (word w = 0, windows; w < p.windows; w += windows, column = 0) {
            windows = SMALLER(c.columns - column, p.windows - w);
            const word y = row * c.strides[0] + down, at = column * step + across;
            const word real = y >= 0 && y < c.height ? length : 0;
            T *pixels = image + (real ? y * length : 0);
            if (!p.transposed)
                for (word i = 0; i < windows; i++)
                    KERNEL_move(block + (w + i) * p.weights + k, pixels, real, at + i * step, 1,
                                count, back);
            else if (step == 1)
                KERNEL_move(block + k * p.windows + w, pixels, real, at, 1, windows, back);
            else
                KERNEL_move(block + k * p.windows + w, pixels, real, at, step, windows, back);
            if (++row == c.rows) row = 0, image += c.height * length;
        }
    }
}

word KERNEL(const word *args) {
    enum { ROW_MAJOR = 101, AS_STORED = 111, TRANSPOSED = 112 };
    void (*gemm)(int, int, int, BLAS_INT, BLAS_INT, BLAS_INT, T, const T *, BLAS_INT, const T *,
                 BLAS_INT, T, T *, BLAS_INT) = (void *)args[4];
    T *images = (T *)args[0], *kernel = (T *)args[1], *features = (T *)args[2];
    const word wanted = args[3], block_windows = args[5], block_weights = args[6];
    Patches p = {.run = args[7], .transposed = args[8]};
    const Convolution c = *(const Convolution *)(args + 9);
    const word windows = c.count * c.rows * c.columns, n = c.filters / c.groups;
    const word weights = c.window[0] * c.window[1] * c.channels / c.groups;
    const word image_size = c.height * c.width * c.channels;
    T block[BLOCK_BYTES / sizeof(T)] __attribute__((aligned(64)));

    word cleared = 0;
    for (; p.first_window < windows; p.first_window += p.windows) {
        const word m = p.windows = SMALLER(block_windows, windows - p.first_window);
        /* An image is cleared only when its turn has come, so that it stays in the cache. */
        for (; wanted == IMAGES && cleared * c.rows * c.columns < p.first_window + m; cleared++)
            __builtin_memset(images + cleared * image_size, 0, image_size * sizeof(T));
        for (p.group = 0; p.group < c.groups; p.group++)
            for (p.first_weight = 0; p.first_weight < weights; p.first_weight += p.weights) {
                const word k = p.weights = SMALLER(block_weights, weights - p.first_weight);
                const word pitch = p.transposed ? m : k;
                T *w = kernel + p.first_weight * c.filters + p.group * n;
                T *y = features + p.first_window * c.filters + p.group * n;
                if (wanted == IMAGES && p.transposed)
                    gemm(ROW_MAJOR, AS_STORED, TRANSPOSED, k, m, n, 1, w, c.filters, y, c.filters,
                         0, block, pitch);
                else if (wanted == IMAGES)
                    gemm(ROW_MAJOR, AS_STORED, TRANSPOSED, m, k, n, 1, y, c.filters, w, c.filters,
                         0, block, pitch);
                KERNEL_unfold(c, p, images, block, wanted == IMAGES);
                if (wanted == FEATURES)
                    gemm(ROW_MAJOR, AS_STORED + p.transposed, AS_STORED, m, n, k, 1, block, pitch,
                         w, c.filters, p.first_weight > 0, y, c.filters);
                else if (wanted == WEIGHTS)
                    gemm(ROW_MAJOR, TRANSPOSED - p.transposed, AS_STORED, k, n, m, 1, block, pitch,
                         y, c.filters, p.first_window > 0, w, c.filters);
            }
    }
    return 0;
}
