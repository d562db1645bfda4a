/* The target of a transformed convolution. The kernel is transformed in pieces: all of them
 * beforehand, or, where they would be used too seldom or fill too much memory, each when it is
 * needed. */
enum { MOST_TILES = 256, MOST_TAPS = 12 * 12, STAGED_ROWS = 16 };

/* Transforms one panel of a piece. The kernel is packed first, so its spectrum comes out packed. */
static void expand_panel(const TransformJob *t, word row, word depth, word column, T *panel) {
    enum { TAP = STAGED_ROWS * PANEL + LINE };
    T staged[MOST_TAPS * TAP] __attribute__((aligned(64)));
    T spectrum[POINTS][LINE] __attribute__((aligned(64))), scales[POINTS];
    static T zeros[TAP];
    const word points = points_in(t), step = t->piece_step;
    Patch patch;
    find_window(&patch, t, staged, TAP, zeros);
    for (word point = 0; point < points; point++) scales[point] = scale_of(point, patch.flat);
    for (word first = 0; first < depth; first += STAGED_ROWS) {
        const word rows = SMALLER(STAGED_ROWS, depth - first);
        for (int i = 0; i < patch.height; i++)
            for (int j = 0; j < patch.width; j++) {
                const Matrix weights = {weights_at(t, i, j), t->kernel_strides[SOURCE],
                                        t->kernel_strides[TARGET]};
                pack_panels(SMALLER(PANEL, t->channels[TARGET] - column), rows,
                            from(weights, row + first, column), patch.at[i][j]);
            }
        for (word at = 0; at < rows * PANEL; at += LINE) {
            expand(&patch, at, (Spectrum){spectrum[0], LINE});
            T *line = panel + first * PANEL + at;
            for (word point = 0; point < points; point++, line += step) {
                __builtin_prefetch(line + LINE, 1);
                UNROLLED for (int v = 0; v < LINE; v += LANES)
                    if (PANEL % LINE == 0 || at + v < rows * PANEL)
                        VECTOR_AT(line + v) = scales[point] * VECTOR_AT(spectrum[point] + v);
            }
        }
    }
}

INLINE T *kept_piece(const TransformJob *t, word row, word column) {
    const word pieces = CEILING(t->channels[SOURCE], t->piece[SOURCE]);
    const word number = column / t->piece[TARGET] * pieces + row / t->piece[SOURCE];
    return t->pieces + number * points_in(t) * t->piece_step;
}

INLINE word panels_in(const TransformJob *t) {
    return CEILING(t->channels[SOURCE], t->piece[SOURCE]) * CEILING(t->channels[TARGET], PANEL);
}

/* A small kernel has fewer panels than there are threads, so each is cut by its rows. */
INLINE word bands_a_panel(const TransformJob *t) { return CEILING(t->pool.threads, panels_in(t)); }

static void keep_band(const void *job, word task, word thread) {
    const TransformJob *t = job;
    const word bands = bands_a_panel(t), panel = task / bands;
    const word across = CEILING(t->channels[TARGET], PANEL), column = panel % across * PANEL;
    const word row = panel / across * t->piece[SOURCE];
    const word depth = SMALLER(t->piece[SOURCE], t->channels[SOURCE] - row);
    const Range band = part_of(depth, task % bands, bands);
    T *start = kept_piece(t, row, column) + column % t->piece[TARGET] * depth;
    expand_panel(t, row + band.first, band.end - band.first, column, start + band.first * PANEL);
}

static void multiply_piece(const TransformJob *t, T *scratch, word tiles, word row, word column,
                           word width) {
    const word depth = SMALLER(t->piece[SOURCE], t->channels[SOURCE] - row);
    T *piece = t->slices ? scratch + (t->pieces - t->spectra) : kept_piece(t, row, column);
    for (word j = 0; j < width && t->slices; j += PANEL)
        expand_panel(t, row, depth, column + j, piece + j * depth);
    for (word point = 0; point < points_in(t); point++, piece += t->piece_step) {
        const Matrix abc[] = {from(spectra_at(t, scratch, SOURCE, point), 0, row),
                              {piece, PANEL, PANEL * depth},
                              from(spectra_at(t, scratch, TARGET, point), 0, column)};
        multiply_spectra(tiles, width, depth, abc, row > 0);
    }
}

static void convolve_block(const void *job, word task, word thread) {
    const TransformJob *t = job;
    const word slices = LARGER(t->slices, 1), slice = task % slices, width = t->piece[TARGET];
    const word first = task / slices * t->block, tiles = SMALLER(t->block, tiles_in(t) - first);
    /* The last slice takes the remainder, so that none is thinner than a line. */
    const word pieces = t->channels[TARGET] / width, left = pieces * slice / slices * width;
    const word right =
        slice + 1 < slices ? pieces * (slice + 1) / slices * width : t->channels[TARGET];
    T *scratch = t->spectra + thread * t->scratch;
    int suspect[MOST_TILES];
    Patch patch;
    for (word i = 0; i < tiles; i++) {
        suspect[i] = 1;
        for (word tap = 0; tap < taps_of(t, SOURCE); tap++) {
            expand_tile(&patch, t, SOURCE, first + i, tap, scratch, i);
            suspect[i] = suspect[i] && may_have_zero_window(&patch, t);
        }
    }
    for (word column = left; column < right; column += width)
        for (word row = 0; row < t->channels[SOURCE]; row += t->piece[SOURCE])
            multiply_piece(t, scratch, tiles, row, column, SMALLER(width, right - column));
    for (word i = 0; i < tiles; i++) {
        T *spectrum = from(spectra_at(t, scratch, TARGET, 0), i, 0).at;
        find_patch(&patch, t, TARGET, first + i, 0, scratch);
        EACH_LINE(channel, left, right)
            contract(&patch, channel, (Spectrum){spectrum + channel, t->layouts[TARGET].step});
        if (suspect[i]) clear_zero_windows(&patch, t, first + i, left, right);
    }
}

static void compute_target(const TransformJob *t) {
    if (!t->slices) parallel_for(t->pool, panels_in(t) * bands_a_panel(t), keep_band, t);
    parallel_for(t->pool, CEILING(tiles_in(t), t->block) * LARGER(t->slices, 1), convolve_block, t);
}
