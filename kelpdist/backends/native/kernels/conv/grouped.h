/* Ordinary and grouped convolution of some windows of a frame: an indirect GEMM for each group. */

/* The packed kernel: for each group, panels as deep as a filter has weights. */
INLINE Matrix packed(const Job *job, word group, word weight) {
    const word depth = weights_of(&job->c) / TERMS, row = weight / TERMS;
    const word n = whole_panels(job->c.filters / job->c.groups);
    return (Matrix){job->scratch + group * depth * n + row * PANEL, PANEL, depth * PANEL};
}

static void pack_place(const void *shared, word task, word thread) {
    enum { ROWS = 16 * TERMS };
    const Job *job = shared;
    const Convolution *c = &job->c;
    const word depth = c->channels / c->groups, n = c->filters / c->groups;
    const word group = task % c->groups, place = task / c->groups;
    const word opposite = c->window[0] * c->window[1] - 1 - place;
    const Matrix straight = {c->kernel + place * depth * c->filters + group * n, c->filters, 1};
    const Matrix flipped = {c->kernel + opposite * n * c->channels + group * depth, 1, c->channels};
    for (word k = 0; k < depth; k += ROWS) {
        Matrix panel = packed(job, group, place * depth + k);
        for (word j = 0; j < n; j += PANEL, panel.at += panel.across)
            pack_operand(SMALLER(PANEL, n - j), SMALLER(ROWS, depth - k),
                         from(job->flipped ? flipped : straight, k, j), panel.at);
    }
}

static void prepare_kernel(const Job *job) {
    const Convolution *c = &job->c;
    parallel_for(c->pool, c->groups * c->window[0] * c->window[1], pack_place, job);
}

static void convolve_windows(const Job *job, const T *frame, const word *corners, word windows,
                             T *features) {
    const Convolution *c = &job->c;
    const word n = c->filters / c->groups, weights = weights_of(c);
    const word piece = even_part(weights, MOST_STEPS, TERMS_TOGETHER);
    for (word group = 0; group < c->groups; group++, frame += c->channels / c->groups / TERMS)
        for (word weight = 0; weight < weights; weight += piece)
            multiply_indirect(windows, n, SMALLER(piece, weights - weight) / TERMS,
                              (Indirect){frame, corners, job->taps + weight / TERMS},
                              packed(job, group, weight),
                              (Matrix){features + group * n, c->filters, 1}, weight > 0,
                              no_prefetch(corners));
}

/* Adds the windows' share to a slice of the kernel's gradient. */
static void sum_windows(const Job *job, const T *frame, const word *corners, word windows,
                        T *features, word slice, T *gradient, int add) {
    const Convolution *c = &job->c;
    const word n = c->filters / c->groups, weights = weights_of(c);
    const word most_width = even_part(n, BLOCK_OF_B / SUMMED_WINDOWS, PANEL);
    const Range rows = rows_of(job, slice);
    T block[BLOCK_OF_B] __attribute__((aligned(64)));
    for (word row = rows.first, m; row < rows.end; row += m) {
        const word group = row / weights, weight = row % weights;
        const Indirect patches = {frame + group * (c->channels / c->groups), job->taps + weight,
                                  corners};
        m = SMALLER(weights - weight, rows.end - row);
        for (word j = 0; j < n; j += most_width) {
            const word width = SMALLER(most_width, n - j), filter = group * n + j;
            /* Meanwhile, as many of the next windows' features are fetched. */
            const word tiles = CEILING(m, TILE_ROWS) * CEILING(width, PANEL);
            const Prefetch prefetch = {(char *)(features + windows * (c->filters + filter)),
                                       CEILING(TERMS * width * sizeof(T), tiles)};
            Matrix panels = {features + filter, c->filters, PANEL};
            /* Short rows that end with a tile's last vector are as good as packed. */
            if (BFLOAT16 || n % LANES || n % PANEL > 2 * LANES || c->filters > 2 * PANEL)
                panels = pack_operand(width, windows, (Matrix){panels.at, c->filters, 1}, block);
            const Matrix sums = {gradient + weight * c->filters + filter, c->filters, 1};
            multiply_indirect(m, width, windows / TERMS, patches, panels, sums, add, prefetch);
        }
    }
}

static void add_slice(const Job *job, word slice, T *first, const T *second) {
    const Convolution *c = &job->c;
    const word n = c->filters / c->groups, weights = weights_of(c);
    const Range rows = rows_of(job, slice);
    if (c->groups == 1)
        return add_to(first + rows.first * n, second + rows.first * n, (rows.end - rows.first) * n);
    for (word row = rows.first; row < rows.end; row++) {
        const word at = row % weights * c->filters + row / weights * n;
        add_to(first + at, second + at, n);
    }
}
