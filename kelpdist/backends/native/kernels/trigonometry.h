/* The trigonometric functions and their inverses, on the terms of double_math.h. */

#define PI_HIGH 0x1.921fb54442d18p1
#define PI_LOW 0x1.1a62633145c07p-53

/* |x| in turns, less the nearest whole number. A float's product with a piece of 28 bits is exact
 * in double, so whole turns drop out without harm however large x is. */
INLINE double turns_of(float x) {
    static const double pieces[] = { /* Their sum is 1 / (2 pi). */
        0x1.45f306cp-3, 0x1.c9c882ap-31, 0x1.4fe13a8p-61, 0x1.f47d4dp-88, 0x1.bb81b6cp-115,
        0x1.4acc9e21c821p-145};
    double turns = 0;
    EACH_TERM
    for (int k = 0; k < 6; k++) {
        const double product = __builtin_fabs(x) * pieces[k];
        turns += product - __builtin_rint(product);
        turns -= __builtin_rint(turns);
    }
    return turns;
}

/* Within a quarter turn of 0, and only as accurate as a float needs. */
INLINE double sine_of_turns(double t) {
    static const double fit[] = { /* sin(2 pi t) / t, in t^2 */
        0x1.921fb54425679p2, -0x1.4abbce51cbc8p5, 0x1.466bc06b2aecbp6, -0x1.32d12f1f6653cp6,
        0x1.50141505a00dcp5, -0x1.cc9cc1b51ea17p3};
    return t * POLYNOMIAL(t * t, fit);
}

INLINE double rough_sine(float x) {
    const double turns = turns_of(x), mirrored = __builtin_copysign(0.5, turns) - turns;
    const double sine = sine_of_turns(__builtin_fabs(turns) > 0.25 ? mirrored : turns);
    return __builtin_copysign(1, x) * sine;
}

INLINE double rough_cosine(float x) { return sine_of_turns(0.25 - __builtin_fabs(turns_of(x))); }

INLINE float sin_float(float x) { return rough_sine(x); }

INLINE float cos_float(float x) { return rough_cosine(x); }

INLINE float tan_float(float x) { return rough_sine(x) / rough_cosine(x); }

/* The angle `quarters` * pi / 2 + r, with |r| <= pi / 4. */
typedef struct {
    double r;
    uint64_t quarters;
} Angle;

/* Payne and Hanek's reduction. Of the bits of 1 / (2 pi), the earlier ones give only whole turns
 * and the later ones too little to matter, so x's digits are multiplied by 192 in between. */
SCALAR_FUNCTION Angle reduced_angle(double x) {
    static const uint64_t table[] = { /* 1 / (2 pi), with the point after the first word */
        0, 0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410, 0x7f9458eaf7aef158,
        0x6dc91b8e909374b8, 0x01924bba82746487, 0x3f877ac72c4a69cf, 0xba208d7d4baed121,
        0x3a671c09ad17df90, 0x4e64758e60d4ce7d, 0x272117e2ef7e4a0e, 0xc7fe25fff7816603,
        0xfbcbc462d6829b47, 0xdb4d9fb3c9f2c26d, 0xd3d18fd9a797fa8b, 0x5d49eeb1faf97c5e,
        0xcf41ce7de294a4ba, 0x9afed7ec47e35742, 0x1580cc11bf1edaea};
    if (!(__builtin_fabs(x) > PI_HIGH / 4)) return (Angle){x, 0};
    if (__builtin_fabs(x) == INFINITY) return (Angle){x - x, 0};
    typedef unsigned __int128 wide;
    const uint64_t bits = bits_of_double(x), digits = bits << 12 >> 12 | 1ull << 52;
    const int first = (int)(bits >> 52 & 2047) - 1075 + 64, shift = first % 64;
    const uint64_t *at = table + first / 64;
#define WINDOW(k) (at[k] << shift | at[k + 1] >> 1 >> (63 - shift))
    wide turns = ((wide)(digits * WINDOW(0)) << 64) + (wide)digits * WINDOW(1);
    turns += (wide)digits * WINDOW(2) >> 64;
#undef WINDOW
    turns = x < 0 ? -turns : turns;
    const uint64_t quarters = (turns + ((wide)1 << 125)) >> 126;
    const int64_t rest = (uint64_t)(turns >> 64) - (quarters << 62);
    const double high = rest;
    const double low = (rest - (int64_t)high) + (int64_t)((uint64_t)turns >> 11) * 0x1p-53;
    const double sum = high + low, small = sum_error(high, low) * PI_HIGH + sum * PI_LOW;
    return (Angle){MULTIPLY_ADD_DOUBLE(sum, PI_HIGH, small) * 0x1p-63, quarters};
}

/* The sine of an angle that is turned further by some quarters. */
INLINE double sine_of(Angle angle, uint64_t further) {
    static const double sine[] = { /* (sin r - r) / r^3, in r^2 */
        -0x1.5555555555548p-3, 0x1.111111110f775p-7, -0x1.a01a019bf64fap-13, 0x1.71de3563063a5p-19,
        -0x1.ae5e57a5f7feap-26, 0x1.5d8f1f3f89e72p-33};
    static const double cosine[] = { /* (cos r - 1) / r^2, in r^2 */
        -0x1p-1, 0x1.555555555554bp-5, -0x1.6c16c16c15046p-10, 0x1.a01a019c9697fp-16,
        -0x1.27e4f7f80e871p-22, 0x1.1ee9e0a72f418p-29, -0x1.8fa9264b27f3cp-37};
    const uint64_t quarters = angle.quarters + further;
    const double r = angle.r, square = r * r;
    const double result = quarters & 1
        ? MULTIPLY_ADD_DOUBLE(POLYNOMIAL(square, cosine), square, 1)
        : __builtin_copysign(MULTIPLY_ADD_DOUBLE(POLYNOMIAL(square, sine) * square, r, r), r);
    return quarters & 2 ? -result : result;
}

INLINE double sin_double(double x) { return sine_of(reduced_angle(x), 0); }

INLINE double cos_double(double x) { return sine_of(reduced_angle(x), 1); }

INLINE double tan_double(double x) {
    const Angle angle = reduced_angle(x);
    return sine_of(angle, 0) / sine_of(angle, 1);
}

/* The angle of the point (x, y) with x, y >= 0, found from the nearest multiple of pi / 4. */
INLINE double angle_of(double x, double y) {
    static const double fit[] = { /* (atan t - t) / t^3 up to tan(pi / 8), in t^2 */
        -0x1.555555555553bp-2, 0x1.99999999954dep-3, -0x1.249249229a791p-3, 0x1.c71c70df8cb21p-4,
        -0x1.745cf83313a6p-4, 0x1.3b110e4915a94p-4, -0x1.10eb45b11d0d5p-4, 0x1.df092c1793576p-5,
        -0x1.9cb8a0b4b30f6p-5, 0x1.37967a800187ep-5, -0x1.24e5fcf6d9e2cp-6};
    const double flat = 0.4142 * x, steep = 0.4142 * y;
    const double half_turns = y < flat ? 0 : x < steep ? 0.5 : 0.25;
    const double across = y < flat ? y : x < steep ? -x : y - x;
    const double along = y < flat ? x : x < steep ? y : y + x;
    const double t = across / along, square = t * t, series = POLYNOMIAL(square, fit) * square;
    const double small = MULTIPLY_ADD_DOUBLE(series, t, half_turns * PI_LOW);
    return MULTIPLY_ADD_DOUBLE(half_turns, PI_HIGH, t + small);
}

INLINE double atan_double(double x) {
    return __builtin_copysign(angle_of(1, __builtin_fabs(x)), x);
}

INLINE double asin_double(double x) {
    return __builtin_copysign(angle_of(__builtin_sqrt((1 - x) * (1 + x)), __builtin_fabs(x)), x);
}

INLINE double acos_double(double x) {
    const double angle = angle_of(__builtin_fabs(x), __builtin_sqrt((1 - x) * (1 + x)));
    return x < 0 ? PI_HIGH - (angle - PI_LOW) : angle;
}
