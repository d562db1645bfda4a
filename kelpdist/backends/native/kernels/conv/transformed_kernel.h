/* The kernel's gradient in a transformed convolution: at each point, the source's spectra times the
 * target's, summed over the tiles of a block. A piece of the kernel at a time is multiplied,
 * transformed back and added into the tree, so its spectrum never leaves the cache.
 *
 * Either each thread sums subtrees by itself, or all work on each block together. */
#include "conv/block_tree.h"

enum { MOST_TILE_ROWS = 8 };
_Static_assert(TILE_ROWS <= MOST_TILE_ROWS, "A piece must hold a register tile.");

typedef struct {
    TransformJob whole;
    BlockTree tree;
} KernelJob;

typedef struct {
    const TransformJob *whole;
    ThreadPool pool;
    word thread; /* The first of those that work on the block. */
    const Block *block;
    T *spectra, scales[POINTS];
} Round;

INLINE word tiles_of(const Round *r) { return r->block->units.end - r->block->units.first; }

static void expand_tiles(const void *job, word task, word thread) {
    const Round *r = job;
    const TransformJob *t = r->whole;
    const Range mine = part_of(tiles_of(r), task, t->tasks);
    Patch patch;
    for (int side = SOURCE; side <= TARGET; side++)
        for (word i = mine.first; i < mine.end; i++)
            for (word tap = 0; tap < taps_of(t, side); tap++)
                expand_tile(&patch, t, side, r->block->units.first + i, tap, r->spectra, i);
}

/* A piece holds one whole spectrum after another, each for a line of a row of the kernel. */
INLINE T *line_of(const TransformJob *t, T *piece, word row, word column) {
    const word line = row * (t->piece[TARGET] / LINE) + column / LINE;
    return piece + line * t->piece_step + column % LINE;
}

/* One register tile at every point. What lies beyond the channels is computed too, and not used. */
INLINE void multiply_tile(const int rows, const int vectors, const Round *r, const T *a, const T *b,
                          T *piece, word column) {
    const TransformJob *t = r->whole;
    const Layout source = t->layouts[SOURCE], target = t->layouts[TARGET];
    const word points = points_in(t), tiles = tiles_of(r), down = line_of(t, piece, 1, 0) - piece;
    T *lines[TILE_VECTORS];
    UNROLLED for (int j = 0; j < vectors; j++) lines[j] = line_of(t, piece, 0, column + j * LANES);
    for (word point = 0; point < points; point++, a += source.step, b += target.step) {
        vector sums[TILE_ROWS][TILE_VECTORS] = {0};
        const T *x = a, *y = b;
        ROLLED for (word k = 0; k < tiles; k++, x += source.pitch, y += target.pitch) {
            vector row[TILE_VECTORS];
            __builtin_prefetch(x + source.step);
            UNROLLED for (int j = 0; j < vectors; j++) {
                if (j % LINE_VECTORS == 0) __builtin_prefetch(y + target.step + j * LANES);
                row[j] = VECTOR_AT(y + j * LANES);
            }
            UNROLLED for (int i = 0; i < rows; i++) add_multiple(vectors, x + i, row, sums[i]);
        }
        const vector scale = splat(r->scales[point]);
        word at = point * LINE;
        UNROLLED for (int i = 0; i < rows; i++, at += down)
            UNROLLED for (int j = 0; j < vectors; j++)
                VECTOR_AT(lines[j] + at) = scale * sums[i][j];
    }
}

INLINE void multiply_strip(const int rows, const Round *r, const T *a, const T *b, T *piece,
                           word width) {
    for (word j = 0, vectors; j < width; j += vectors * LANES) {
        const word left = CEILING(width - j, LANES);
        if (left == 1)
            multiply_tile(rows, 1, r, a, b + j, piece, j), vectors = 1;
        else if (left < TILE_VECTORS || left == TILE_VECTORS + 1)
            multiply_tile(rows, 2, r, a, b + j, piece, j), vectors = 2;
        else
            multiply_tile(rows, TILE_VECTORS, r, a, b + j, piece, j), vectors = TILE_VECTORS;
    }
}

INLINE vector magnitude(vector x) { return (vector)((mask)x & ~(mask)splat(-0.)); }

INLINE vector above(vector x, vector noise) {
    return (vector)((mask)x & ~(mask)(magnitude(x) < noise));
}

/* A gradient within the transform's rounding noise becomes zero. Most of those are truly zero, and
 * an optimizer that divides by their magnitude would take the noise for a direction. */
INLINE void transform_back(const Patch *window, T *spectrum, word points, T *weights) {
    const T epsilon = sizeof(T) == 4 ? __FLT_EPSILON__ : __DBL_EPSILON__;
    contract(window, 0, (Spectrum){spectrum, LINE});
    EACH_VECTOR {
        vector sums[4] = {0};
        word point = 0;
        for (; point + 4 <= points; point += 4)
            UNROLLED for (int k = 0; k < 4; k++)
                sums[k] += magnitude(VECTOR_AT(spectrum + (point + k) * LINE + v));
        for (; point < points; point++)
            sums[0] += magnitude(VECTOR_AT(spectrum + point * LINE + v));
        const vector noise = epsilon * ((sums[0] + sums[1]) + (sums[2] + sums[3]));
        for (word tap = 0; tap < window->height * window->width; tap++)
            VECTOR_AT(weights + tap * LINE + v) = above(VECTOR_AT(weights + tap * LINE + v), noise);
    }
}

/* A weight's first tap at a place of the stack, and how far apart its taps are. The stack is dense,
 * but for the total, which may be a part of a larger kernel. */
INLINE T *weight_at(const Round *r, word place, word row, word column, word *apart) {
    const TransformJob *t = r->whole;
    const int is_total = !place && !r->block->subtree;
    const word pitch = is_total ? t->kernel_strides[SOURCE] : t->channels[TARGET];
    *apart = is_total ? t->axes[1].tap : t->channels[SOURCE] * pitch;
    return stack_at(r->block->tree, r->block->subtree, place) + row * pitch + column;
}

/* Takes `count` lanes of a line of each tap's weights into the tree. */
INLINE void push_line(const Round *r, T *weights, word taps, word row, word column, word count) {
    const word last = r->block->place - r->block->finished;
    word apart;
    for (word place = r->block->place; place-- > last;) {
        const T *first = weight_at(r, place, row, column, &apart);
        for (T *line = weights; line < weights + taps * LINE; line += LINE, first += apart)
            if (count == LINE) {
                __builtin_prefetch(first + LINE);
                EACH_VECTOR VECTOR_AT(line + v) += VECTOR_AT(first + v);
            } else
                add_to(line, first, count);
    }
    T *total = weight_at(r, last, row, column, &apart);
    for (T *line = weights; line < weights + taps * LINE; line += LINE, total += apart)
        if (count == LINE) {
            __builtin_prefetch(total + LINE, 1);
            EACH_VECTOR VECTOR_AT(total + v) = VECTOR_AT(line + v);
        } else
            __builtin_memcpy(total, line, count * sizeof(T));
}

static void sum_piece(const void *job, word task, word thread) {
    const Round *r = job;
    const TransformJob *t = r->whole;
    const word strips = CEILING(t->channels[SOURCE], t->piece[SOURCE]), n = t->channels[TARGET];
    const word top = task % strips * t->piece[SOURCE], left = task / strips * t->piece[TARGET];
    const word height = SMALLER(t->piece[SOURCE], t->channels[SOURCE] - top);
    const word width = SMALLER(t->piece[TARGET], n - left);
    const word taps = t->axes[0].window * t->axes[1].window;
    const T *a = spectra_at(t, r->spectra, SOURCE, 0).at + top;
    const T *b = spectra_at(t, r->spectra, TARGET, 0).at + left;
    T *piece = line_of(t, t->pieces, (r->thread + thread) * MOST_TILE_ROWS, 0);
    T weights[MOST_TAPS + 1][LINE] __attribute__((aligned(64)));
    Patch window;
    find_window(&window, t, weights[0], LINE, weights[MOST_TAPS]);
    for (word row = 0, rows; row < height; row += rows) {
        if (height - row <= 4 || height - row == TILE_ROWS + 2)
            multiply_strip(4, r, a + row, b, piece, width), rows = 4;
        else
            multiply_strip(TILE_ROWS, r, a + row, b, piece, width), rows = TILE_ROWS;
        for (word i = 0; i < SMALLER(rows, height - row); i++)
            for (word j = 0; j < width; j += LINE) {
                transform_back(&window, line_of(t, piece, i, j), points_in(t), weights[0]);
                push_line(r, weights[0], taps, top + row + i, left + j, SMALLER(LINE, width - j));
            }
    }
}

static void sum_block(const void *job, const Block *block) {
    Round *r = (Round *)job;
    const TransformJob *t = r->whole;
    const word strips = CEILING(t->channels[SOURCE], t->piece[SOURCE]);
    r->block = block;
    parallel_for(r->pool, t->tasks, expand_tiles, r);
    parallel_for(r->pool, strips * CEILING(t->channels[TARGET], t->piece[TARGET]), sum_piece, r);
}

static void sum_blocks(const void *shared, word subtree, word thread) {
    const KernelJob *job = shared;
    const TransformJob *t = &job->whole;
    Round r = {t, t->pool, thread, .spectra = t->spectra + thread * t->scratch};
    if (job->tree.levels) r.pool.threads = 1;
    for (word point = 0; point < points_in(t); point++)
        r.scales[point] = scale_of(point, is_flat(t));
    sum_subtree(&job->tree, subtree, sum_block, &r);
}

static void compute_kernel_gradient(const KernelJob *job) {
    parallel_for(job->whole.pool, subtrees_in(&job->tree), sum_blocks, job);
    add_subtrees(job->whole.pool, &job->tree);
}
