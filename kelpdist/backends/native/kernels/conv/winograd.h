/* Winograd's (Cook and Toom's) minimal filtering, F(7 - k, k) along each axis (Lavin and Gray,
 * "Fast Algorithms for Convolutional Neural Networks", 2016).
 *
 * A window of k weights and 7 - k results are polynomials, whose product is known from its values
 * at six points: 0, A, -A, B, -B and infinity. These have half the rounding error of the usual 1
 * and 2, and all their powers are exact. */
enum { SIZE = 6, FLAT_POINTS = 6, POINTS = 36 };
#include "conv/patch.h"

static const T A = 0.75, B = 1.5;

/* The denominator of the point's Lagrange polynomial, for both axes. */
INLINE T scale_of(word point, int flat) {
    const double a = A * A, b = B * B, of_a = 2 * a * (a - b), of_b = 2 * b * (b - a);
    const double denominators[] = {a * b, of_a, of_a, of_b, of_b, 1};
    return 1 / (denominators[point % SIZE] * (flat ? 1 : denominators[point / SIZE]));
}

/* Weighs six pixels with the coefficients of each point's Lagrange polynomial. */
INLINE void interpolate(vector x[SIZE]) {
    const T a = A * A, b = B * B;
    const vector even_a = scaled_add(-b, x[2], x[4]), odd_a = scaled_add(-b, x[1], x[3]);
    const vector even_b = scaled_add(-a, x[2], x[4]), odd_b = scaled_add(-a, x[1], x[3]);
    x[0] = scaled_add(a * b, x[0], scaled_add(-a, x[2], even_a));
    x[5] = scaled_add(-a, odd_a, scaled_add(-b, x[3], x[5]));
    x[1] = scaled_add(A, odd_a, even_a), x[2] = scaled_add(-A, odd_a, even_a);
    x[3] = scaled_add(B, odd_b, even_b), x[4] = scaled_add(-B, odd_b, even_b);
}

/* The values of a polynomial with n coefficients, from 2 to 5. */
INLINE void evaluate(const int n, vector x[SIZE]) {
    vector values[4];
    UNROLLED for (int i = 0; i < 4; i += 2) {
        const T p = i ? B : A;
        const vector high = n > 4 ? scaled_add(p * p, x[4], x[2]) : x[2];
        const vector even = n > 2 ? scaled_add(p * p, high, x[0]) : x[0];
        const vector odd = n > 3 ? scaled_add(p * p, x[3], x[1]) : x[1];
        values[i] = scaled_add(p, odd, even), values[i + 1] = scaled_add(-p, odd, even);
    }
    x[5] = x[n - 1];
    UNROLLED for (int i = 0; i < 4; i++) x[1 + i] = values[i];
}

/* The transpose of `evaluate`. */
INLINE void weigh(const int n, vector x[SIZE]) {
    const vector even_a = x[1] + x[2], odd_a = x[1] - x[2];
    const vector even_b = x[3] + x[4], odd_b = x[3] - x[4];
    T a = 1, b = 1;
    x[0] += even_a + even_b;
    UNROLLED for (int i = 1; i < n; i++) {
        const vector of_a = i % 2 ? odd_a : even_a, of_b = i % 2 ? odd_b : even_b;
        a *= A, b *= B;
        if (i < n - 1) x[i] = scaled_add(b, of_b, a * of_a);
        else x[i] = scaled_add(b, of_b, scaled_add(a, of_a, x[5]));
    }
}

/* Calls a function with a count of coefficients as a constant. */
#define WITH_COUNT(n, function, ...)                                            \
    (n == 2 ? function(2, __VA_ARGS__) : n == 3 ? function(3, __VA_ARGS__)      \
     : n == 4 ? function(4, __VA_ARGS__) : function(5, __VA_ARGS__))

/* A tile with its rows transformed. In the loops below, n is SIZE for PIXELS and 1 if flat. */
typedef T Halfway[SIZE][SIZE][LINE] __attribute__((aligned(64)));

INLINE void expand_rows(const int n, const Patch *patch, word channel, int rows, Halfway half) {
    const word ahead = patch->ahead;
    ROLLED for (int i = 0; i < rows; i++) EACH_VECTOR {
        vector x[SIZE] = {0};
        UNROLLED for (int j = 0; j < n; j++)
            x[j] = read_pixel(patch->at[i][j] + channel + v, ahead);
        n == SIZE ? interpolate(x) : evaluate(n, x);
        UNROLLED for (int j = 0; j < SIZE; j++) VECTOR_AT(half[i][j] + v) = x[j];
    }
}

INLINE void expand_columns(const int n, Halfway half, Spectrum spectrum) {
    const int points = n > 1 ? SIZE : 1;
    ROLLED for (int j = 0; j < SIZE; j++) EACH_VECTOR {
        Spectrum s = {spectrum.at + j * points * spectrum.step + v, spectrum.step};
        vector x[SIZE] = {0};
        UNROLLED for (int i = 0; i < n; i++) x[i] = VECTOR_AT(half[i][j] + v);
        if (n > 1) n == SIZE ? interpolate(x) : evaluate(n, x);
        UNROLLED for (int i = 0; i < points; i++) put(&s, x[i]);
    }
}

OUTLINED void expand(const Patch *patch, word channel, Spectrum spectrum) {
    const int pixels = patch->kind == PIXELS, rows = patch->height;
    Halfway half;
    if (pixels) expand_rows(SIZE, patch, channel, rows, half);
    else WITH_COUNT(patch->width, expand_rows, patch, channel, rows, half);
    if (patch->flat) expand_columns(1, half, spectrum);
    else if (pixels) expand_columns(SIZE, half, spectrum);
    else WITH_COUNT(rows, expand_columns, half, spectrum);
}

INLINE void contract_columns(const int n, Halfway half, Spectrum spectrum) {
    const int points = n > 1 ? SIZE : 1;
    ROLLED for (int j = 0; j < SIZE; j++) EACH_VECTOR {
        Spectrum s = {spectrum.at + j * points * spectrum.step + v, spectrum.step};
        vector x[SIZE];
        UNROLLED for (int i = 0; i < points; i++) x[i] = take(&s);
        if (n > 1) weigh(n, x);
        UNROLLED for (int i = 0; i < n; i++) VECTOR_AT(half[i][j] + v) = x[i];
    }
}

INLINE void contract_rows(const int n, const Patch *patch, word channel, Halfway half) {
    const word ahead = patch->ahead;
    ROLLED for (int i = 0; i < patch->end_row; i++) EACH_VECTOR {
        vector x[SIZE];
        UNROLLED for (int j = 0; j < SIZE; j++) x[j] = VECTOR_AT(half[i][j] + v);
        weigh(n, x);
        UNROLLED for (int j = 0; j < n; j++)
            write_pixel(patch->at[i][j] + channel + v, ahead, x[j]);
    }
}

/* The transpose of `expand` for FACTORS. */
OUTLINED void contract(const Patch *patch, word channel, Spectrum spectrum) {
    Halfway half;
    if (patch->flat) contract_columns(1, half, spectrum);
    else WITH_COUNT(patch->height, contract_columns, half, spectrum);
    WITH_COUNT(patch->width, contract_rows, patch, channel, half);
}
