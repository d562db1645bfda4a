/* The kernel's gradient in a transformed convolution: at each point, the source's spectra times the
 * target's, summed over the tiles. The threads work on one block together, first by tiles and then
 * by points, so each sum has one order. A piece is some of the source's channels. */

/* Longer sums of blocks would round too often. */
enum { SUMMED_BLOCKS = 16 };

typedef struct {
    const TransformJob *whole;
    word first, tiles, row, rows;
    int adds_to_piece, adds_to_kernel;
} Round;

static void expand_tiles(const void *job, word task, word thread) {
    const Round *r = job;
    const TransformJob *t = r->whole;
    Patch patch;
    for (int side = SOURCE; side <= TARGET; side++)
        for (word i = r->tiles * task / t->tasks; i < r->tiles * (task + 1) / t->tasks; i++) {
            find_patch(&patch, t, side, r->first + i, t->zeros);
            expand_tile(&patch, t, t->spectra, side, i);
        }
}

static void multiply_points(const void *job, word task, word thread) {
    const Round *r = job;
    const TransformJob *t = r->whole;
    const word points = points_in(t), n = t->channels[TARGET];
    for (word point = points * task / t->tasks; point < points * (task + 1) / t->tasks; point++) {
        const Matrix a = spectra_at(t, t->spectra, SOURCE, point);
        const Matrix b = spectra_at(t, t->spectra, TARGET, point);
        const Matrix abc[] = {{a.at + r->row, 1, a.down},
                              {b.at, b.down, PANEL},
                              {t->pieces + point * t->piece_step, n, 1}};
        multiply_spectra(r->rows, n, r->tiles, abc, r->adds_to_piece);
    }
}

INLINE vector magnitude(vector x) { return (vector)((mask)x & ~(mask)splat(-0.)); }

INLINE vector above(vector x, vector noise) {
    return (vector)((mask)x & ~(mask)(magnitude(x) < noise));
}

/* A gradient within the transform's rounding noise becomes zero. Most of those are truly zero, and
 * an optimizer that divides by their magnitude would take the noise for a direction. */
static void contract_lines(const void *job, word task, word thread) {
    const Round *r = job;
    const TransformJob *t = r->whole;
    const word points = points_in(t), size = r->rows * t->channels[TARGET];
    const word lines = CEILING(size, LINE), step = t->piece_step;
    const T epsilon = sizeof(T) == 4 ? __FLT_EPSILON__ : __DBL_EPSILON__;
    T spectrum[POINTS][LINE] __attribute__((aligned(64))), scales[POINTS];
    T weights[MOST_TAPS + 1][LINE] __attribute__((aligned(64)));
    Patch patch;
    find_window(&patch, t, weights[0], LINE, weights[MOST_TAPS]);
    for (word point = 0; point < points; point++) scales[point] = scale_of(point, patch.flat);
    for (word at = lines * task / t->tasks * LINE; at < lines * (task + 1) / t->tasks * LINE;
         at += LINE) {
        vector magnitudes[LINE_VECTORS] = {0};
        for (word point = 0; point < points; point++) {
            const T *line = t->pieces + point * step + at;
            __builtin_prefetch(line + LINE);
            UNROLLED for (int v = 0; v < LINE; v += LANES) {
                const vector x = scales[point] * VECTOR_AT(line + v);
                VECTOR_AT(spectrum[point] + v) = x, magnitudes[v / LANES] += magnitude(x);
            }
        }
        contract(&patch, 0, (Spectrum){spectrum[0], LINE});
        for (int i = 0; i < patch.height; i++)
            for (int j = 0; j < patch.width; j++) {
                T *found = patch.at[i][j];
                T *total = weights_at(t, i, j) + r->row * t->channels[TARGET] + at;
                UNROLLED for (int v = 0; v < LINE; v += LANES) {
                    const vector x = above(VECTOR_AT(found + v), epsilon * magnitudes[v / LANES]);
                    if (at + LINE > size) VECTOR_AT(found + v) = x;
                    else if (r->adds_to_kernel) VECTOR_AT(total + v) += x;
                    else VECTOR_AT(total + v) = x;
                }
                if (at + LINE <= size) continue;
                ROLLED for (word k = 0; k < size - at; k++)
                    total[k] = r->adds_to_kernel ? total[k] + found[k] : found[k];
            }
    }
}

static void compute_kernel_gradient(const TransformJob *t) {
    const word channels = t->channels[SOURCE], blocks = CEILING(tiles_in(t), t->block);
    const word summed = t->piece[SOURCE] < channels ? 1 : SUMMED_BLOCKS;
    for (word block = 0; block < blocks; block++) {
        Round r = {t, block * t->block, SMALLER(t->block, tiles_in(t) - block * t->block)};
        r.adds_to_piece = block % summed > 0, r.adds_to_kernel = block >= summed;
        parallel_for(t->pool, t->tasks, expand_tiles, &r);
        for (; r.row < channels; r.row += r.rows) {
            r.rows = SMALLER(t->piece[SOURCE], channels - r.row);
            parallel_for(t->pool, t->tasks, multiply_points, &r);
            if (block + 1 == blocks || (block + 1) % summed == 0)
                parallel_for(t->pool, t->tasks, contract_lines, &r);
        }
    }
}
