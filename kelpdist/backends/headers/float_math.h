/* A call into libm keeps a loop from vectorizing, so the float functions that networks lean on are
 * written out here without branches. They stay within 4 units in the last place, and treat NaN
 * and infinity as libm does. */

typedef union {
    float number;
    int32_t bits;
} float_bits;

INLINE int32_t bits_of(float x) { return (float_bits){.number = x}.bits; }

INLINE float from_bits(int32_t bits) { return (float_bits){.bits = bits}.number; }

INLINE float two_to_the(int32_t n) { return from_bits((int32_t)((uint32_t)(n + 127) << 23)); }

/* ln 2 in two parts, the first so short that its product with an exponent is exact. */
#define LN2_HIGH 0x1.62ep-1f
#define LN2_LOW 0x1.0bfbe8p-15f

/* Finds n and r with x = n ln 2 + r and |r| <= ln 2 / 2, and returns e^r - 1. */
INLINE float reduced_expm1(float x, int32_t *n) {
    /* Adding this leaves no room for a fraction, so the sum's low bits are the rounded value. */
    const float rounder = 0x1.8p23f;
    const float shifted = MULTIPLY_ADD(x, 0x1.715476p0f, rounder), whole = shifted - rounder;
    *n = bits_of(shifted) - bits_of(rounder);
    const float r = MULTIPLY_ADD(whole, -LN2_LOW, MULTIPLY_ADD(whole, -LN2_HIGH, x));
    float series = MULTIPLY_ADD(r, 1.0f / 5040, 1.0f / 720);
    series = MULTIPLY_ADD(series, r, 1.0f / 120);
    series = MULTIPLY_ADD(series, r, 1.0f / 24);
    series = MULTIPLY_ADD(series, r, 1.0f / 6);
    series = MULTIPLY_ADD(series, r, 0.5f);
    return MULTIPLY_ADD(series, r * r, r);
}

/* Beyond these bounds e^x is 0 or infinite anyway. A NaN passes both. */
INLINE float bounded_exponent(float x) {
    x = x < -104.0f ? -104.0f : x;
    return x > 89.0f ? 89.0f : x;
}

/* Both scale by 2^n in two halves, since 2^n itself may be too large or small for a float. */
INLINE float exp_float(float x) {
    int32_t n;
    const float rest = reduced_expm1(bounded_exponent(x), &n);
    return (1 + rest) * two_to_the(n >> 1) * two_to_the(n - (n >> 1));
}

INLINE float expm1_float(float x) {
    int32_t n;
    const float rest = reduced_expm1(bounded_exponent(x), &n);
    const int32_t part = n >> 1;
    const float scale = two_to_the(n - part);
    const float result = MULTIPLY_ADD(rest, scale, scale - two_to_the(-part)) * two_to_the(part);
    return __builtin_copysignf(result, x); /* For x = -0. */
}

INLINE float tanh_float(float x) {
    const float magnitude = __builtin_fabsf(x);
    const float e = expm1_float(2 * (magnitude > 10 ? 10 : magnitude));
    return __builtin_copysignf(e / (e + 2), x);
}

INLINE float log_float(float x) {
    /* x = 2^n m with m between 1/sqrt(2) and sqrt(2); then log m = 2 atanh((m - 1) / (m + 1)). */
    const int32_t n = (bits_of(x) - bits_of(0x1.6a09e6p-1f)) >> 23;
    const float m = from_bits(bits_of(x) - (int32_t)((uint32_t)n << 23));
    const float s = (m - 1) / (m + 1), s2 = s * s;
    float series = MULTIPLY_ADD(s2, 2.0f / 9, 2.0f / 7);
    series = MULTIPLY_ADD(series, s2, 2.0f / 5);
    series = MULTIPLY_ADD(series, s2, 2.0f / 3);
    const float small = MULTIPLY_ADD(series, s2 * s, (float)n * LN2_LOW);
    float result = MULTIPLY_ADD((float)n, LN2_HIGH, MULTIPLY_ADD(s, 2.0f, small));
    result = x < __builtin_inff() ? result : x;
    result = x == 0 ? -__builtin_inff() : result;
    return x < 0 ? __builtin_nanf("") : result;
}

INLINE float log1p_float(float x) {
    /* The second term puts back what was rounded away in 1 + x. Above 2 that no longer matters,
     * and the bound keeps it a number at x = -1. */
    const float sum = 1 + x;
    const float lost = (x - (sum - 1)) / (sum > 0x1p-30f ? sum : 1);
    return __builtin_copysignf(log_float(sum) + (x < 2 ? lost : 0), x);
}

/* Minimax fits: of erf(x) / x - 1 in x^2 up to 1, and of log(1 - erf(x)) from there to 4. */
INLINE float erf_float(float x) {
    const float magnitude = __builtin_fabsf(x), square = x * x;
    float inner = MULTIPLY_ADD(square, 7.85381053e-05f, -0.000801017974f);
    inner = MULTIPLY_ADD(inner, square, 0.00518832635f);
    inner = MULTIPLY_ADD(inner, square, -0.026853811f);
    inner = MULTIPLY_ADD(inner, square, 0.112835854f);
    inner = MULTIPLY_ADD(inner, square, -0.37612626f);
    inner = MULTIPLY_ADD(inner, square, 0.128379166f);
    const float beyond = (magnitude > 4 ? 4 : magnitude) - 1;
    float outer = MULTIPLY_ADD(beyond, 0.000186380872f, -0.00182939018f);
    outer = MULTIPLY_ADD(outer, beyond, 0.00989547092f);
    outer = MULTIPLY_ADD(outer, beyond, -0.0415035039f);
    outer = MULTIPLY_ADD(outer, beyond, -0.843117595f);
    outer = MULTIPLY_ADD(outer, beyond, -2.6389668f);
    outer = MULTIPLY_ADD(outer, beyond, -1.84960556f);
    int32_t n; /* The exponent is small, so this e^x needs no bounds and only one scale. */
    const float rest = reduced_expm1(outer, &n);
    const float tail = __builtin_copysignf(1 - (1 + rest) * two_to_the(n), x);
    return magnitude < 1 ? MULTIPLY_ADD(x, inner, x) : tail;
}
