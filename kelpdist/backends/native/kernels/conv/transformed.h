/* The arguments of transformed.c, and how it finds its data. It convolves a source into a target:
 * images into features, or the features' gradient into the images'. A "tile" here is the square of
 * pixels that is transformed at once, and tiles are numbered through the batch. */
enum { SOURCE, TARGET };

typedef struct {
    word window, tap; /* The weights along this axis, and the distance between them. */
    word before, step, tiles; /* A tile makes `step` pixels of the target. */
    word lengths[2], strides[2];
} Axis;

/* The spectra of a block of tiles: a matrix for each point, with a row for each tile. */
typedef struct {
    word start, pitch, step;
} Layout;

/* One side may be volumes, of which each image has `taps` slices side by side as its channels. See
 * ops/unfolding.py. */
typedef struct {
    word side, depth;
    word images, step, taps, first, apart;
} Unfolding;

typedef struct {
    ThreadPool pool;
    word wants_kernel;
    T *arrays[2], *kernel;
    word count, channels[2], image_sizes[2];
    word kernel_strides[2]; /* Between the source's channels, and between the target's. */
    Unfolding unfolding;
    Axis axes[2];
    word block; /* The most tiles in one. */
    word tasks; /* Of each stage of a block, where the threads work on it together. */
    Layout layouts[2];
    word piece[2], piece_step; /* The channels of a piece of the kernel, and between its points. */
    word slices;               /* Of the target's channels, if each task makes its own pieces. */
    word scratch;              /* Of each thread: a spare pixel, the spectra and perhaps a piece. */
    T *zeros, *spectra, *pieces;
} TransformJob;

INLINE int is_flat(const TransformJob *t) { return t->axes[0].window == 1; }
INLINE word points_in(const TransformJob *t) { return is_flat(t) ? FLAT_POINTS : POINTS; }
INLINE word tiles_in(const TransformJob *t) {
    return t->count * t->axes[0].tiles * t->axes[1].tiles;
}

INLINE Matrix spectra_at(const TransformJob *t, T *scratch, int side, word point) {
    const Layout layout = t->layouts[side];
    return (Matrix){scratch + layout.start + point * layout.step, layout.pitch, 1};
}

INLINE word taps_of(const TransformJob *t, int side) {
    return side == t->unfolding.side ? t->unfolding.taps : 1;
}

/* The channels that lie together in memory. */
INLINE word stored_channels(const TransformJob *t, int side) {
    return side == t->unfolding.side ? t->channels[side] / t->unfolding.taps : t->channels[side];
}

/* Where a tap of an image is stored, counted in images. It is negative beyond a volume's ends. */
INLINE word stored_image(const TransformJob *t, int side, word image, word tap) {
    const Unfolding *u = &t->unfolding;
    if (side != u->side) return image;
    const word slice = u->first + image % u->images * u->step + tap * u->apart;
    return slice >= 0 && slice < u->depth ? image / u->images * u->depth + slice : -1;
}

OUTLINED void find_patch(Patch *patch, const TransformJob *t, int side, word tile, word tap,
                         T *spare) {
    const Axis *down = t->axes, *across = t->axes + 1;
    const word row = tile / across->tiles, image = stored_image(t, side, row / down->tiles, tap);
    const word top = row % down->tiles * down->step - (side == SOURCE ? down->before : 0);
    const word left = tile % across->tiles * across->step - (side == SOURCE ? across->before : 0);
    patch->kind = side == SOURCE ? PIXELS : FACTORS, patch->flat = is_flat(t);
    patch->height = side == TARGET || patch->flat ? down->step : SIZE;
    patch->width = side == TARGET ? across->step : SIZE;
    patch->first_row = SMALLER(LARGER(-top, 0), SIZE);
    patch->end_row = LARGER(SMALLER(down->lengths[side] - top, patch->height), 0);
    patch->end_column = SMALLER(across->lengths[side] - left, patch->width);
    T *corner = t->arrays[side] + image * t->image_sizes[side] + left * across->strides[side];
    patch->ahead = across->tiles > 1 ? across->step * across->strides[side] : t->image_sizes[side];
    for (int i = 0; i < patch->height; i++) {
        T *pixel = corner + (top + i) * down->strides[side];
        const int is_stored = image >= 0 && i >= patch->first_row && i < patch->end_row;
        const word real = is_stored ? patch->end_column : 0;
        for (word j = 0; j < SIZE; j++, pixel += across->strides[side])
            patch->at[i][j] = (j >= -left) & (j < real) ? pixel : spare;
    }
}

/* A patch of weights, which are `tap` apart in reading order. */
OUTLINED void find_window(Patch *patch, const TransformJob *t, T *weights, word tap, T *spare) {
    patch->kind = FACTORS, patch->flat = is_flat(t), patch->ahead = 0;
    patch->first_row = 0, patch->end_row = patch->height = t->axes[0].window;
    patch->end_column = patch->width = t->axes[1].window;
    for (int i = 0; i < patch->height; i++)
        for (int j = 0; j < SIZE; j++)
            patch->at[i][j] = j < patch->width ? weights + (i * patch->width + j) * tap : spare;
}

/* Where the weights of a place in the window begin in the kernel. */
INLINE T *weights_at(const TransformJob *t, word i, word j) {
    return t->kernel + i * t->axes[0].tap + j * t->axes[1].tap;
}

OUTLINED void multiply_spectra(word m, word n, word depth, const Matrix abc[3], int add) {
    multiply_panels(m, n, depth, abc[0], abc[1], abc[2], add);
}

/* The lines of [first, end). A last one that is not full overlaps the one before. */
#define EACH_LINE(channel, first, end) \
    for (word next = first, channel; channel = SMALLER(next, end - LINE), next < end; next += LINE)

/* Transforms one tap of a tile into a row of the spectra, and leaves its pixels in `patch`. */
OUTLINED void expand_tile(Patch *patch, const TransformJob *t, int side, word tile, word tap,
                          T *scratch, word row) {
    const word channels = stored_channels(t, side);
    T *spectrum = from(spectra_at(t, scratch, side, 0), row, tap * channels).at;
    find_patch(patch, t, side, tile, tap, t->zeros);
    EACH_LINE(channel, 0, channels)
        expand(patch, channel, (Spectrum){spectrum + channel, t->layouts[side].step});
}
