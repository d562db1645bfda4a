/* C = A B for each of some planes, where A is m by k and B is k by n.
 *
 * In a convolution, A is a matrix of patches that is never stored (an implicit GEMM), and the
 * planes are the groups. FORM says which of features, images and weights C is.
 *
 * Every kernel sums k in order within spans of SPAN, and then the spans in order. So an element's
 * bits depend neither on the tile, nor on the other rows, nor on whether the spans were computed
 * side by side as `parts`, each into its own copy of C. */
#ifndef PRODUCT_H
#define PRODUCT_H
enum { MATRIX, FEATURES, IMAGES, WEIGHTS };

typedef struct {
    word m, n, k, planes, parts, c_size, block_rows;
    word a_down, a_across, b_down, b_across, c_down;
    /* Patches are cut from images of height × width × pitch, `run` channels a pixel, one for each
     * point of a grid of rows × columns. */
    word height, width, pitch, run, rows, columns, window_width;
    word strides[2], dilations[2], before[2];
    /* Each axis of planes follows, innermost first: its size, and A's, B's and C's stride. */
    word axes;
} Product;

/* A row or a column of A. An element's place is the sum of the two. */
typedef struct {
    word at;
    int y, x, phase;
} Place;

typedef struct {
    word a, b, c;
} Offsets;

INLINE Offsets plane_offsets(Words args, word plane) {
    Offsets offsets = {0, 0, 0};
    Words axis = args + sizeof(Product) / sizeof(word);
    for (int left = axis[-1]; left; left--, axis += 4) {
        const word index = next_digit(&plane, axis[0]);
        offsets.a += index * axis[1], offsets.b += index * axis[2], offsets.c += index * axis[3];
    }
    return offsets;
}

/* Going `back` to the images, a pixel meets only the weights of its own phase of the strides. */
INLINE Place place_at(const Product *p, word y, word x, word start, bool back, int sign) {
    int phase = 0;
    if (back) {
        phase = next_digit(&y, p->strides[0]) * p->strides[1] + next_digit(&x, p->strides[1]);
        y *= sign, x *= sign;
    }
    const Place place = {start + (y * p->width + x) * p->pitch, y, x, phase};
    return place;
}

INLINE Place patch_place(const Product *p, word patch, bool back) {
    const word column = next_digit(&patch, p->columns), row = next_digit(&patch, p->rows);
    const word y = back ? row + p->before[0] : row * p->strides[0] - p->before[0];
    const word x = back ? column + p->before[1] : column * p->strides[1] - p->before[1];
    return place_at(p, y, x, patch * p->height * p->width * p->pitch, back, 1);
}

INLINE Place weight_place(const Product *p, word weight, bool back) {
    const word channel = next_digit(&weight, p->run), x = next_digit(&weight, p->window_width);
    return place_at(p, weight * p->dilations[0], x * p->dilations[1], channel, back, -1);
}

INLINE Place a_row(const Product *p, int form, word i) {
    const Place plain = {i * p->a_down, 0, 0, 0};
    if (form == MATRIX) return plain;
    return form == WEIGHTS ? weight_place(p, i, false) : patch_place(p, i, form == IMAGES);
}

INLINE Place a_column(const Product *p, int form, word k) {
    const Place plain = {k * p->a_across, 0, 0, 0};
    if (form == MATRIX) return plain;
    return form == WEIGHTS ? patch_place(p, k, false) : weight_place(p, k, form == IMAGES);
}

/* Whether that element of A is in memory. The others are zero. */
INLINE bool is_real(const Product *p, int form, Place row, Place column) {
    return form == MATRIX || (((uint)(row.y + column.y) < (uint)p->height) &
                              ((uint)(row.x + column.x) < (uint)p->width) &
                              (form != IMAGES || row.phase == column.phase));
}

INLINE word b_row(const Product *p, int form, word k) {
    const word filter = form == IMAGES ? next_digit(&k, p->run) : 0;
    return k * p->b_down + filter;
}

/* Where the spans of a part end. */
INLINE word end_of_part(const Product *p, word part) {
    return p->parts > 1 ? min((part + 1) * SPAN, p->k) : p->k;
}
#endif
