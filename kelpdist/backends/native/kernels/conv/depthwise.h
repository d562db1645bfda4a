/* Depthwise convolution of some windows of a frame: each channel is a group with one filter. That
 * leaves no matrices to multiply, so vectors run along the channels. */

INLINE void depthwise_tile(const int rows, const int vectors, word depth, Indirect a, Matrix b,
                           Matrix c, int add) {
    vector sums[4][2] = {0};
    const T *starts[4];
    UNROLLED for (int i = 0; i < rows; i++) starts[i] = a.at + a.rows[i];
    for (word k = 0; k < depth; k++, b.at += b.down)
        UNROLLED for (int j = 0; j < vectors; j++) {
            const vector factor = rounded_at(b.at + j * LANES);
            UNROLLED for (int i = 0; i < rows; i++)
                sums[i][j] =
                    multiply_add(factor, VECTOR_AT(starts[i] + a.steps[k] + j * LANES), sums[i][j]);
        }
    UNROLLED for (int i = 0; i < rows; i++, c.at += c.down)
        UNROLLED for (int j = 0; j < vectors; j++) {
            if (add) sums[i][j] += VECTOR_AT(c.at + j * LANES);
            VECTOR_AT(c.at + j * LANES) = sums[i][j];
        }
}

INLINE void depthwise_tiles(const int rows, word n, word depth, Indirect a, Matrix b, Matrix c,
                            int add) {
    for (word done; n; n -= done, a.at += done, b.at += done, c.at += done)
        if (n >= 2 * LANES)
            depthwise_tile(rows, 2, depth, a, b, c, add), done = 2 * LANES;
        else if (n >= LANES)
            depthwise_tile(rows, 1, depth, a, b, c, add), done = LANES;
        else {
            vector sums[4] = {0}; /* So that a channel rounds here as it does in a full vector. */
            for (word k = 0; k < depth; k++)
                UNROLLED for (int i = 0; i < rows; i++)
                    sums[i] = multiply_add(rounded(splat(b.at[k * b.down])),
                                           splat(a.at[a.rows[i] + a.steps[k]]), sums[i]);
            UNROLLED for (int i = 0; i < rows; i++)
                c.at[i * c.down] = add ? sums[i][0] + c.at[i * c.down] : sums[i][0];
            done = 1;
        }
}

/* As `multiply_indirect`, but for column j, A is the matrix that lies j elements further on. */
static void multiply_depthwise(word m, word n, word depth, Indirect a, Matrix b, Matrix c,
                               int add) {
    for (word rows; m; m -= rows, a.rows += rows, c.at += rows * c.down)
        if (m >= 4 && m % 3)
            depthwise_tiles(rows = 4, n, depth, a, b, c, add);
        else if (m >= 3)
            depthwise_tiles(rows = 3, n, depth, a, b, c, add);
        else
            depthwise_tiles(rows = 1, n, depth, a, b, c, add);
}

static void prepare_kernel(const Job *job) {}

static void convolve_windows(const Job *job, const T *frame, const word *corners, word windows,
                             T *features) {
    const word n = job->c.channels, places = weights_of(&job->c);
    const Matrix kernel = job->flipped ? (Matrix){job->c.kernel + (places - 1) * n, -n, 1}
                                      : (Matrix){job->c.kernel, n, 1};
    multiply_depthwise(windows, n, places, (Indirect){frame, corners, job->taps}, kernel,
                       (Matrix){features, n, 1}, 0);
}

/* A few windows at a time, so that their pixels stay in the cache from one place to the next. */
static void sum_windows(const Job *job, const T *frame, const word *corners, word windows,
                        T *features, word slice, T *gradient, int add) {
    enum { FEW = 24 };
    const word n = job->c.channels;
    const Range places = rows_of(job, slice);
    for (word first = 0; first < windows; first += FEW)
        multiply_depthwise(places.end - places.first, n, SMALLER(FEW, windows - first),
                           (Indirect){frame, job->taps + places.first, corners + first},
                           (Matrix){features + first * n, n, 1},
                           (Matrix){gradient + places.first * n, n, 1}, add || first);
}

static void add_slice(const Job *job, word slice, T *first, const T *second) {
    const word n = job->c.channels;
    const Range places = rows_of(job, slice);
    add_to(first + places.first * n, second + places.first * n, (places.end - places.first) * n);
}
