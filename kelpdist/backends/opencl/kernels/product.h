/* C = A B for each of some planes, where A is m by k and B is k by n.
 *
 * In a convolution, A is a matrix of patches that is never stored (an implicit GEMM), and the
 * planes are the groups. FORM says which of features, weights and images C is. With strides, the
 * images come in PHASES: the pixels of one phase meet the same few weights, and so are a product of
 * their own, in which no zeros stand between the features.
 *
 * All kernels add the k terms of an element by one binary tree. A sum over the batch is halved by
 * rows down to its leaves, as graph/sum_tree.py defines; any other sum is one leaf. A leaf is halved
 * by terms until at most CHAIN are left, and those are one chain of fused multiply-adds, from zero.
 * The 2^levels subtrees at some depth may be computed side by side as `parts`, each into its own
 * copy of C, and add_parts.cl finishes the tree. So an element's bits depend neither on the tile,
 * nor on the parts, nor on the other rows. */
#ifndef PRODUCT_H
#define PRODUCT_H
enum { MATRIX, FEATURES, WEIGHTS, IMAGES, PHASES };
enum { CHAIN = 256 }; /* As in product_shapes.py. */

/* GPUs have no instruction that divides, so this multiplies (Granlund and Montgomery, 1994). */
typedef struct {
    uint base, multiplier, shift;
} Divisor;

/* Takes the last digit off a number that is not negative. */
INLINE int take_digit(int *number, Divisor by) {
    const uint whole = *number, rest = (mul_hi(whole, by.multiplier) + whole) >> by.shift;
    *number = rest;
    return whole - rest * by.base;
}

/* A launch's words are this header; then for each axis of planes, innermost first, its size and
 * A's, B's and C's stride; and then a Product for each phase. */
typedef struct {
    word axes, planes, levels, c_size;
    word height, tiles_down, tiles_across; /* Of the rows that one group or work-item takes. */
} Grid;

typedef struct {
    int m, n, k, batch_rows, leaf, terms_a_row;
    int a_down, a_across;
    int b_start, b_line, b_down, b_across;
    int c_start, c_image, c_line, c_down;
    /* Patches are cut from images of height × width × pitch, `run` channels a pixel, one for each
     * point of a grid of rows × columns. */
    int height, width, pitch, strides[2], dilations[2], origin[2];
    Divisor run, window_width, rows, columns;
    int unused; /* It fills the last word. */
} Product;

INLINE Product product_of(Words args, int phase) {
    return ((__global const Product *)(args + sizeof(Grid) / sizeof(word) + 4 * args[0]))[phase];
}

typedef struct {
    word a, b, c;
} Offsets;

INLINE Offsets plane_offsets(Words args, word plane) {
    Offsets offsets = {0, 0, 0};
    Words axis = args + sizeof(Grid) / sizeof(word);
    for (int left = args[0]; left; left--, axis += 4) {
        const word index = next_digit(&plane, axis[0]);
        offsets.a += index * axis[1], offsets.b += index * axis[2], offsets.c += index * axis[3];
    }
    return offsets;
}

/* The work of one group or work-item. */
typedef struct {
    int top, left, part, phase;
    Offsets plane;
} Task;

INLINE Task task_of(Words args, word number, int width) {
    const Grid grid = *(__global const Grid *)args;
    Task task;
    task.left = next_digit(&number, grid.tiles_across) * width;
    task.top = next_digit(&number, grid.tiles_down) * grid.height;
    task.plane = plane_offsets(args, next_digit(&number, grid.planes));
    task.part = number & ((1 << grid.levels) - 1), task.phase = number >> grid.levels;
    return task;
}

/* A row or a column of A. An element's place is the sum of the two. */
typedef struct {
    word at;
    int y, x;
} Place;

INLINE Place place_at(const Product *p, word line, int y, int x, int channel) {
    const Place place = {((line + y) * p->width + x) * p->pitch + channel, y, x};
    return place;
}

INLINE Place patch_place(const Product *p, int patch) {
    const int x = take_digit(&patch, p->columns) * p->strides[1] + p->origin[1];
    const int y = take_digit(&patch, p->rows) * p->strides[0] + p->origin[0];
    return place_at(p, (word)patch * p->height, y, x, 0);
}

INLINE Place weight_place(const Product *p, int weight) {
    const int channel = take_digit(&weight, p->run), x = take_digit(&weight, p->window_width);
    return place_at(p, 0, weight * p->dilations[0], x * p->dilations[1], channel);
}

INLINE Place a_row(const Product *p, int form, int i) {
    const Place plain = {(word)i * p->a_down, 0, 0};
    return form == MATRIX ? plain : form == WEIGHTS ? weight_place(p, i) : patch_place(p, i);
}

INLINE Place a_column(const Product *p, int form, int k) {
    const Place plain = {(word)k * p->a_across, 0, 0};
    return form == MATRIX ? plain : form == WEIGHTS ? patch_place(p, k) : weight_place(p, k);
}

/* Whether that element of A is in memory. The others are the images' padding, and zero. */
INLINE bool is_real(const Product *p, int form, Place row, Place column) {
    return form == MATRIX || (((uint)(row.y + column.y) < (uint)p->height) &
                              ((uint)(row.x + column.x) < (uint)p->width));
}

INLINE word b_row(const Product *p, int form, int k) {
    if (form < IMAGES) return (word)k * p->b_down;
    const int filter = take_digit(&k, p->run), x = take_digit(&k, p->window_width);
    return p->b_start + (word)k * p->b_line + (word)x * p->b_down + filter;
}

INLINE word c_row(const Product *p, int form, int i) {
    if (form != PHASES) return (word)i * p->c_down;
    const int x = take_digit(&i, p->columns), y = take_digit(&i, p->rows);
    return p->c_start + (word)i * p->c_image + (word)y * p->c_line + (word)x * p->c_down;
}

/* A subtree: the terms from `first` to `end`, in so many rows of the batch. */
typedef struct {
    int first, end, rows;
} Sum;

/* Where the second half begins. That of a chain is empty. */
INLINE int middle_of(const Product *p, Sum sum) {
    if (sum.rows > p->leaf) return sum.first + ((sum.rows + 1) >> 1) * p->terms_a_row;
    const int terms = sum.end - sum.first;
    return terms > CHAIN ? sum.first + ((terms + 31) >> 5 << 4) : sum.end;
}

INLINE Sum half_of(const Product *p, Sum sum, bool second) {
    const int middle = middle_of(p, sum);
    const Sum found = {second ? middle : sum.first, second ? sum.end : middle,
                       sum.rows > p->leaf ? (sum.rows + !second) >> 1 : sum.rows};
    return found;
}

INLINE Sum part_of(const Product *p, int levels, int part) {
    Sum sum = {0, p->k, p->batch_rows};
    while (levels--) sum = half_of(p, sum, part >> levels & 1);
    return sum;
}

/* A kernel takes a part's chains in order, with a stack of unfinished sums. A chain finds `height`
 * of those, takes in the upper `merges`, and is then put on the stack itself. */
typedef struct {
    int end, height, merges;
} Chain;

INLINE Chain chain_at(const Product *p, Sum sum, int term) {
    Chain chain = {0, 0, 0};
    for (int middle; (middle = middle_of(p, sum)) < sum.end;) {
        const bool second = term >= middle;
        chain.height += second, chain.merges = second ? chain.merges + 1 : 0;
        sum = half_of(p, sum, second);
    }
    chain.end = sum.end;
    return chain;
}
#endif
