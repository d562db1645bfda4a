/* Exponentials, logarithms and their kin in double. The C library's round differently from one
 * version and processor to the next; these use only operations that IEEE 754 rounds exactly. They
 * stay within 4 units in the last place. Coefficients are weighted least-squares fits at Chebyshev
 * nodes, lowest power first. */

typedef union {
    double number;
    uint64_t bits;
} double_bits;

INLINE uint64_t bits_of_double(double x) { return (double_bits){.number = x}.bits; }

INLINE double double_from_bits(uint64_t bits) { return (double_bits){.bits = bits}.number; }

/* Built once for a library, and called for each element. */
#define SCALAR_FUNCTION __attribute__((noinline, const, unused)) static

/* Unrolls the next loop, without which the loop around it would not vectorize. */
#ifdef __clang__
#define EACH_TERM _Pragma("clang loop unroll(full)")
#else
#define EACH_TERM _Pragma("GCC unroll 20")
#endif

#define POLYNOMIAL(x, coefficients) horner(x, coefficients, sizeof coefficients / sizeof(double))
INLINE double horner(double x, const double *coefficients, int count) {
    double sum = coefficients[count - 1];
    EACH_TERM
    for (int k = count - 2; k >= 0; k--) sum = MULTIPLY_ADD_DOUBLE(sum, x, coefficients[k]);
    return sum;
}

/* What rounding took from a product, and from a sum whose first term is the larger or 0. */
INLINE double product_error(double a, double b) { return __builtin_fma(a, b, -(a * b)); }

INLINE double sum_error(double a, double b) { return b - ((a + b) - a); }

/* Adding this leaves no room for a fraction, so the sum's low bits are the rounded value. Before
 * AVX-512, vectors have no other way from double to integer. */
#define ROUNDER 0x1.8p52

INLINE double two_to_the_double(double n) {
    return double_from_bits(bits_of_double(n + (ROUNDER + 1023)) << 52);
}

/* In two steps, since 2^n itself may be too large or small for a double. */
INLINE double times_two_to_the(double x, double n) {
    const double part = MULTIPLY_ADD_DOUBLE(n, 0.5, ROUNDER) - ROUNDER;
    return x * two_to_the_double(part) * two_to_the_double(n - part);
}

/* ln 2 in two parts, the first so short that its product with an exponent is exact. */
#define LN2_HIGH_DOUBLE 0x1.62e42fefa4p-1
#define LN2_LOW_DOUBLE -0x1.8432a1b0e2634p-43

/* The number 2^n (1 + r + rest), with |r| <= ln 2 / 2 and rest about r^2 / 2. */
typedef struct {
    double n, r, rest;
} Exponential;

/* e^(x + tail), where the tail holds what x has no bits for. */
INLINE Exponential exponential(double x, double tail) {
    static const double fit[] = { /* (e^r - 1 - r) / r^2 */
        0x1p-1, 0x1.5555555555559p-3, 0x1.5555555555557p-5, 0x1.111111110f642p-7,
        0x1.6c16c16c15773p-10, 0x1.a01a01b00fcc5p-13, 0x1.a01a01ab1a225p-16, 0x1.71ddf7e787cabp-19,
        0x1.27e4d12ff642bp-22, 0x1.af5f7e056c165p-26, 0x1.1f840ab1f87fcp-29};
    /* Beyond these bounds e^x is 0 or infinite anyway. A NaN passes both. */
    x = x < -750 ? -750 : x;
    x = x > 750 ? 750 : x;
    const double n = MULTIPLY_ADD_DOUBLE(x, 0x1.71547652b82fep0, ROUNDER) - ROUNDER;
    const double high = MULTIPLY_ADD_DOUBLE(n, -LN2_HIGH_DOUBLE, x);
    const double low = MULTIPLY_ADD_DOUBLE(n, -LN2_LOW_DOUBLE, tail), r = high + low;
    const double rest = MULTIPLY_ADD_DOUBLE(POLYNOMIAL(r, fit), r * r, sum_error(high, low));
    return (Exponential){n, r, rest};
}

/* The sum is rounded only once, so a power that a double can hold comes out exactly. */
INLINE double value_of(Exponential e) {
    return times_two_to_the((1 + e.r) + (sum_error(1, e.r) + e.rest), e.n);
}

INLINE double exp_double(double x) { return value_of(exponential(x, 0)); }

INLINE double expm1_double(double x) {
    /* e^x - 1 = 2^n (1 - 2^-n + r + rest). Where 2^-n is out of range, one term is all. */
    const Exponential e = exponential(x < -40 ? -40 : x, 0);
    const double sum = (1 - two_to_the_double(e.n > 64 ? -64 : -e.n) + e.r) + e.rest;
    return __builtin_copysign(times_two_to_the(sum, e.n), x); /* For x = -0. */
}

/* Finds n and m with x = 2^n m and m between 1/sqrt(2) and sqrt(2), and returns m - 1. Then
 * log m = 2 atanh s, where s = (m - 1) / (m + 1). */
INLINE double split_for_log(double x, double *n) {
    const uint64_t above = bits_of_double(x) - bits_of_double(0x1.6a09e667f3bcdp-1);
    const uint64_t biased = (above + (1ull << 63)) >> 52;
    *n = double_from_bits(bits_of_double(ROUNDER) | biased) - (ROUNDER + 2048);
    return double_from_bits(bits_of_double(x) - (above >> 52 << 52)) - 1;
}

INLINE double log_at_the_edges(double x, double result) {
    result = x < INFINITY ? result : x;
    result = x == 0 ? -INFINITY : result;
    return x < 0 ? __builtin_nan("") : result;
}

INLINE double log_double(double x) {
    static const double fit[] = { /* (2 atanh s - 2 s) / s^3, in s^2 */
        0x1.5555555555595p-1, 0x1.999999997f26cp-2, 0x1.249249427c47dp-2, 0x1.c71c51a26870dp-3,
        0x1.746652b1500b2p-3, 0x1.399fd376aebe3p-3, 0x1.2f17efa94bb3cp-3};
    double n;
    const double f = split_for_log(x, &n), s = f / (2 + f), s2 = s * s;
    /* 2 s = f - s f, which leaves the leading term exact. */
    const double factor = MULTIPLY_ADD_DOUBLE(POLYNOMIAL(s2, fit), s2, -f);
    const double small = MULTIPLY_ADD_DOUBLE(s, factor, n * LN2_LOW_DOUBLE);
    return log_at_the_edges(x, MULTIPLY_ADD_DOUBLE(n, LN2_HIGH_DOUBLE, f + small));
}

INLINE double log1p_double(double x) {
    /* As in log1p_float. */
    const double sum = 1 + x, lost = (x - (sum - 1)) / (sum > 0x1p-60 ? sum : 1);
    return __builtin_copysign(log_double(sum) + (x < 2 ? lost : 0), x);
}

/* x^y from |x|^y, with the special cases of C's pow. */
INLINE double signed_power(double x, double y, double magnitude) {
    const double half = 0.5 * y, fraction = __builtin_fabs(y - __builtin_rint(y));
    const double odd = __builtin_copysign(magnitude, x);
    double result = __builtin_fabs(half - __builtin_rint(half)) == 0.5 ? odd : magnitude;
    result = (fraction > 0) & (x < 0) & (x > -INFINITY) ? __builtin_nan("") : result;
    result = (x == -1) & (__builtin_fabs(y) == INFINITY) ? 1 : result;
    return (x == 1) | (y == 0) ? 1 : result;
}

INLINE float pow_float(float x, float y) {
    return signed_power(x, y, exp_double(y * log_double(__builtin_fabs(x))));
}

/* The exponential magnifies the error of y log x up to 700 times, so it is kept in two doubles. */
SCALAR_FUNCTION double pow_double(double x, double y) {
    static const double fit[] = { /* (2 atanh s - 2 s - 2 s^3 / 3) / s^5, in s^2 */
        0x1.9999999999995p-2, 0x1.2492492493153p-2, 0x1.c71c71c563a8ep-3, 0x1.745d183e4e87ap-3,
        0x1.3b135fe084404p-3, 0x1.112117e6e98e1p-3, 0x1.de25389d2da68p-4, 0x1.eb7e3f7d17bbdp-4};
    const double two_thirds = 0x1.5555555555555p-1, two_thirds_low = 0x1.5555555555555p-55;
    double n;
    const double base = __builtin_fabs(x), f = split_for_log(base, &n), s = f / (2 + f);
    const double s_low = (__builtin_fma(-s, 2 + f, f) - s * sum_error(2, f)) / (2 + f);
    const double s2 = s * s, s3 = s2 * s, s3_low = product_error(s2, s) + product_error(s, s) * s;
    const double cubic = two_thirds * s3, series = 2 * s + cubic, whole = n * LN2_HIGH_DOUBLE;
    double low = product_error(two_thirds, s3) + (two_thirds * s3_low + two_thirds_low * s3);
    low += 2 * s_low * (1 + s2 * (1 + s2)) + n * LN2_LOW_DOUBLE;
    low += sum_error(2 * s, cubic) + sum_error(whole, series);
    low += POLYNOMIAL(s2, fit) * (s3 * s2);
    const double high = whole + series, logarithm = log_at_the_edges(base, high + low);
    const double product = y * logarithm;
    const double tail = product_error(y, logarithm) + y * sum_error(high, low);
    const Exponential e = exponential(product, __builtin_fabs(product) < 750 ? tail : 0);
    return signed_power(x, y, value_of(e));
}

INLINE double tanh_double(double x) {
    const double magnitude = __builtin_fabs(x);
    const double e = expm1_double(2 * (magnitude > 20 ? 20 : magnitude));
    return __builtin_copysign(e / (e + 2), x);
}

/* e^|x| / 2, which is finite a little further than e^|x|. */
INLINE double half_exp(double x) {
    Exponential e = exponential(__builtin_fabs(x), 0);
    e.n -= 1;
    return value_of(e);
}

INLINE double cosh_double(double x) {
    const double half = half_exp(x);
    return half + 0.25 / half;
}

INLINE double sinh_double(double x) {
    static const double fit[] = { /* (sinh x - x) / x^3 up to 1, in x^2 */
        0x1.5555555555556p-3, 0x1.111111111104p-7, 0x1.a01a01a0318c3p-13, 0x1.71de3a4058655p-19,
        0x1.ae646b4b21f1bp-26, 0x1.6118e07ffded2p-33, 0x1.b52e61175a1d4p-41};
    const double half = half_exp(x), square = x * x;
    const double inner = MULTIPLY_ADD_DOUBLE(POLYNOMIAL(square, fit) * square, x, x);
    return __builtin_copysign(square < 1 ? inner : half - 0.25 / half, x);
}

/* log(1 + t), or log(2 x) where x is so large that its square in t may have overflowed. */
INLINE double inverse_hyperbolic(double x, double t) {
    return log1p_double(x > 0x1p60 ? x : t) + (x > 0x1p60 ? 0x1.62e42fefa39efp-1 : 0);
}

INLINE double asinh_double(double x) {
    const double magnitude = __builtin_fabs(x), square = x * x;
    const double t = magnitude + square / (1 + __builtin_sqrt(1 + square));
    return __builtin_copysign(inverse_hyperbolic(magnitude, t), x);
}

INLINE double acosh_double(double x) {
    const double result = inverse_hyperbolic(x, (x - 1) + __builtin_sqrt((x - 1) * (x + 1)));
    return x < 1 ? __builtin_nan("") : result;
}

INLINE double atanh_double(double x) {
    const double magnitude = __builtin_fabs(x);
    return __builtin_copysign(0.5 * log1p_double(2 * (magnitude / (1 - magnitude))), x);
}

INLINE double erf_double(double x) {
    static const double inner[] = { /* erf(x) / x - 1 up to 1, in x^2 */
        0x1.06eba8214db68p-3, -0x1.812746b0379b4p-2, 0x1.ce2f21a040a5ep-4, -0x1.b82ce311f49a9p-6,
        0x1.565bccf8bd912p-8, -0x1.c02db035571f1p-11, 0x1.f9a2ba5a675fap-14, -0x1.f4ca4de40ff53p-17,
        0x1.b97ffcd589cc3p-20, -0x1.5c08c58c8dedp-23, 0x1.d7298f0290a9p-27, -0x1.abe1004c263f1p-31};
    static const double outer[] = { /* log(1 - erf x) from there to 6, in x - 1 */
        -0x1.d97fbf27aa2a1p0, -0x1.51c9b0006c216p1, -0x1.afabc11a2bb47p-1, -0x1.5477f0987cb64p-5,
        0x1.48c9d343c29efp-7, -0x1.033f53a37a01bp-9, 0x1.f1ae8f247f2d7p-13, 0x1.b955c6b5d155ep-16,
        -0x1.c8a2d41cb5211p-16, 0x1.456a873a778a1p-17, -0x1.21e344be9abd5p-19,
        0x1.e55d9d493721cp-23, 0x1.8d91c802de6abp-25, -0x1.edac05ac715bap-26, 0x1.f0d4c68af0e42p-28,
        -0x1.29cb2dfdf14b1p-30, 0x1.9c733b060f1ebp-34, -0x1.fe34f596350dbp-39};
    const double magnitude = __builtin_fabs(x), beyond = (magnitude > 6 ? 6 : magnitude) - 1;
    const double tail = __builtin_copysign(1 - exp_double(POLYNOMIAL(beyond, outer)), x);
    return magnitude < 1 ? MULTIPLY_ADD_DOUBLE(x, POLYNOMIAL(x * x, inner), x) : tail;
}
