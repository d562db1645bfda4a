/* FFT convolution by overlap-save, with a radix-2 transform of real tiles of 16 by 16. A tile has
 * 4 real frequencies and 126 conjugate pairs of complex ones.
 *
 * A complex number a becomes three points: a0 = Re a, and a1, a2 = Re a +- sqrt(3) Im a. Since
 * Re abc = (8 a0 b0 c0 - a1 b1 c1 - a2 b2 c2) / 6, three real products do for a complex one, and
 * pixels, weights and results all have the same transform. */
enum { SIZE = 16, HALF = 8, FLAT_POINTS = 2 + 7 * 3, POINTS = 2 * FLAT_POINTS + 7 * SIZE * 3 };
#include "conv/patch.h"

static const T ROOT_3 = 1.7320508075688772935;
static const T COSINES[] = {1, 0.923879532511286756, 0.707106781186547524, 0.382683432365089772};
static const int REVERSED[SIZE] = {0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15};

INLINE T scale_of(word point, int flat) {
    const word third = point < 2 * FLAT_POINTS ? point % FLAT_POINTS - 2 : point - 2 * FLAT_POINTS;
    return (third < 0 ? 1 : third % 3 ? -1. / 3 : 8. / 3) / (flat ? SIZE : SIZE * SIZE);
}

/* Joins the transforms of the even and the odd ones of n elements. Or, going `back`, does the
 * transpose. Of frequency k, the cosine's coefficient is at k and the sine's at n - k. */
INLINE void butterflies(const int n, vector *z, const int back) {
    const int h = n / 2;
    const vector even = z[0], odd = z[h];
    z[0] = even + odd, z[h] = even - odd;
    UNROLLED for (int k = 1; k < h / 2; k++) {
        const T cos = COSINES[k * SIZE / n], sin = COSINES[SIZE / 4 - k * SIZE / n];
        const vector a = z[k], b = z[h - k], c = z[h + k], d = z[n - k];
        if (back) {
            const vector re = a - b, im = d + c;
            z[k] = a + b, z[h - k] = d - c;
            z[h + k] = scaled_add(sin, im, cos * re), z[n - k] = scaled_add(-sin, re, cos * im);
        } else {
            const vector re = scaled_add(-sin, d, cos * c), im = scaled_add(sin, c, cos * d);
            z[k] = a + re, z[h - k] = a - re, z[h + k] = im - b, z[n - k] = im + b;
        }
    }
}

/* The elements are in REVERSED order, and the frequencies in their own. */
INLINE void transform(vector z[SIZE], const int back) {
    UNROLLED for (int stage = 0; stage < 4; stage++) {
        const int n = back ? SIZE >> stage : 2 << stage;
        UNROLLED for (int first = 0; first < SIZE; first += n) butterflies(n, z + first, back);
    }
}

/* With a spare pixel in each row, or a column would fall into only a few of the cache's sets. */
typedef T Halfway[SIZE][SIZE + 1][LINE] __attribute__((aligned(64)));

INLINE void column_forward(vector z[SIZE], Halfway half, int j, int v) {
    UNROLLED for (int i = 0; i < SIZE; i++) z[i] = VECTOR_AT(half[REVERSED[i]][j] + v);
    transform(z, 0);
}

INLINE void column_back(vector z[SIZE], Halfway half, int j, int v) {
    transform(z, 1);
    UNROLLED for (int i = 0; i < SIZE; i++) VECTOR_AT(half[REVERSED[i]][j] + v) = z[i];
}

INLINE void put_complex(Spectrum *s, T root, vector re, vector im) {
    put(s, re), put(s, scaled_add(root, im, re)), put(s, scaled_add(-root, im, re));
}

INLINE void take_complex(Spectrum *s, vector *re, vector *im) {
    const vector first = take(s), plus = take(s), minus = take(s);
    *re = first + (plus + minus), *im = ROOT_3 * (plus - minus);
}

INLINE void put_real_line(Spectrum s, T root, vector z[SIZE]) {
    put(&s, z[0]), put(&s, z[HALF]);
    UNROLLED for (int k = 1; k < HALF; k++) put_complex(&s, root, z[k], z[SIZE - k]);
}

INLINE void take_real_line(Spectrum s, vector z[SIZE]) {
    z[0] = take(&s), z[HALF] = take(&s);
    UNROLLED for (int k = 1; k < HALF; k++) take_complex(&s, z + k, z + SIZE - k);
}

/* Where the points of a column of frequencies begin. The two real columns come first. */
INLINE Spectrum points_of(Spectrum s, int j, int v) {
    const word point = j % HALF ? 2 * FLAT_POINTS + (j - 1) * SIZE * 3 : j / HALF * FLAT_POINTS;
    return (Spectrum){s.at + point * s.step + v, s.step};
}

OUTLINED void expand(const Patch *patch, word channel, Spectrum spectrum) {
    /* The kernel is not flipped, so the pixels' conjugate is needed. */
    const T root = patch->kind == PIXELS ? -ROOT_3 : ROOT_3;
    const word ahead = patch->ahead;
    const int rows = patch->flat ? 1 : SIZE;
    vector z[SIZE], y[SIZE];
    Halfway half;
    ROLLED for (int i = 0; i < rows; i++) EACH_VECTOR {
        if (!patch->flat && (i < patch->first_row || i >= patch->end_row)) {
            UNROLLED for (int j = 0; j < SIZE; j++) VECTOR_AT(half[i][j] + v) = (vector){0};
            continue;
        }
        UNROLLED for (int j = 0; j < SIZE; j++)
            z[j] = read_pixel(patch->at[i][REVERSED[j]] + channel + v, ahead);
        transform(z, 0);
        if (patch->flat) put_real_line(points_of(spectrum, 0, v), root, z);
        else UNROLLED for (int j = 0; j < SIZE; j++) VECTOR_AT(half[i][j] + v) = z[j];
    }
    if (patch->flat) return;
    ROLLED for (int j = 0; j < SIZE; j += HALF) EACH_VECTOR {
        column_forward(z, half, j, v);
        put_real_line(points_of(spectrum, j, v), root, z);
    }
    ROLLED for (int j = 1; j < HALF; j++) EACH_VECTOR {
        Spectrum s = points_of(spectrum, j, v);
        column_forward(z, half, j, v), column_forward(y, half, SIZE - j, v);
        put_complex(&s, root, z[0], y[0]), put_complex(&s, root, z[HALF], y[HALF]);
        UNROLLED for (int k = 1; k < HALF; k++) {
            put_complex(&s, root, z[k] - y[SIZE - k], y[k] + z[SIZE - k]);
            put_complex(&s, root, z[k] + y[SIZE - k], y[k] - z[SIZE - k]);
        }
    }
}

/* The transpose of `expand` for FACTORS. */
OUTLINED void contract(const Patch *patch, word channel, Spectrum spectrum) {
    const word ahead = patch->ahead;
    const int columns = patch->flat ? 0 : SIZE;
    vector z[SIZE], y[SIZE];
    Halfway half;
    ROLLED for (int j = 0; j < columns; j += HALF) EACH_VECTOR {
        take_real_line(points_of(spectrum, j, v), z);
        column_back(z, half, j, v);
    }
    ROLLED for (int j = 1; j < columns / 2; j++) EACH_VECTOR {
        Spectrum s = points_of(spectrum, j, v);
        take_complex(&s, z, y), take_complex(&s, z + HALF, y + HALF);
        UNROLLED for (int k = 1; k < HALF; k++) {
            vector re[2], im[2];
            take_complex(&s, re, im), take_complex(&s, re + 1, im + 1);
            z[k] = re[0] + re[1], y[SIZE - k] = re[1] - re[0];
            y[k] = im[0] + im[1], z[SIZE - k] = im[0] - im[1];
        }
        column_back(z, half, j, v), column_back(y, half, SIZE - j, v);
    }
    ROLLED for (int i = 0; i < patch->end_row; i++) EACH_VECTOR {
        if (patch->flat) take_real_line(points_of(spectrum, 0, v), z);
        else UNROLLED for (int j = 0; j < SIZE; j++) z[j] = VECTOR_AT(half[i][j] + v);
        transform(z, 1);
        UNROLLED for (int j = 0; j < SIZE; j++)
            write_pixel(patch->at[i][REVERSED[j]] + channel + v, ahead, z[j]);
    }
}
