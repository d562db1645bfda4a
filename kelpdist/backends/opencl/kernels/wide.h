/* Stands in for float64 on a device without it. A `wide` is the unevaluated sum of two floats
 * (Dekker 1971), which has about 46 bits and a float's range. In memory it is a real float64, so
 * the host and other ranks see no difference. */
typedef float2 wide;

INLINE wide widen(float x) { return (wide)(x, 0); }
INLINE float wide_rounded(wide a) { return a.x; }

/* For |high| >= |low|. An infinity must not turn into NaN on the way. */
INLINE wide wide_tidy(float high, float low) {
    const float sum = high + low;
    if (!isfinite(high) || !isfinite(sum)) return widen(isnan(sum) ? high : sum);
    return low == 0 ? widen(high) : (wide)(sum, low - (sum - high));
}

INLINE wide wide_add(wide a, wide b) {
    const float2 sums = a + b, seen = sums - a, lost = (a - (sums - seen)) + (b - seen);
    const wide rough = wide_tidy(sums.x, lost.x + sums.y);
    return wide_tidy(rough.x, rough.y + lost.y);
}

INLINE wide wide_multiply(wide a, wide b) {
    const float product = a.x * b.x;
    return wide_tidy(product, fma(a.x, b.x, -product) + (a.x * b.y + a.y * b.x));
}

INLINE wide wide_negative(wide a) { return -a; }
INLINE wide wide_abs(wide a) { return signbit(a.x) ? -a : a; }
INLINE wide wide_subtract(wide a, wide b) { return wide_add(a, -b); }
INLINE wide wide_square(wide a) { return wide_multiply(a, a); }

static wide wide_divide(wide a, wide b) {
    const float rough = a.x / b.x;
    return wide_tidy(rough, wide_subtract(a, wide_multiply(b, widen(rough))).x / b.x);
}

static wide wide_sqrt(wide a) {
    const float rough = sqrt(a.x);
    return wide_tidy(rough, wide_subtract(a, wide_square(widen(rough))).x / (2 * rough));
}

/* A float that stands to 0 as `a` does to `b`. */
INLINE float wide_compare(wide a, wide b) { return a.x == b.x ? a.y - b.y : a.x - b.x; }
INLINE wide wide_maximum(wide a, wide b) { return wide_compare(a, b) > 0 || isnan(a.x) ? a : b; }
INLINE wide wide_minimum(wide a, wide b) { return wide_compare(a, b) < 0 || isnan(a.x) ? a : b; }

INLINE wide wide_floor(wide a) {
    const float whole = floor(a.x);
    return wide_tidy(whole, whole == a.x ? floor(a.y) : 0);
}

INLINE wide wide_ceil(wide a) { return -wide_floor(-a); }

INLINE wide wide_float_mod(wide a, wide b) {
    return wide_subtract(a, wide_multiply(wide_floor(wide_divide(a, b)), b));
}

INLINE wide wide_from_long(long n) {
    return wide_add(widen((float)(n & ~0xFFFFFFL)), widen((float)(n & 0xFFFFFF)));
}

INLINE long wide_to_long(wide a) {
    const wide whole = a.x < 0 ? wide_ceil(a) : wide_floor(a);
    return (long)whole.x + (long)whole.y;
}

/* Whole powers keep all their bits, which Adam's 1 - beta^step needs. */
static wide wide_pow(wide base, wide exponent) {
    if (exponent.y != 0 || exponent.x != floor(exponent.x) || !(fabs(exponent.x) < 0x1p31f)) {
        const float rough = pow(base.x, exponent.x);
        return wide_tidy(rough, rough * exponent.x * (base.y / base.x));
    }
    wide power = widen(1);
    for (uint bits = fabs(exponent.x); bits; bits >>= 1, base = wide_square(base))
        if (bits & 1) power = wide_multiply(power, base);
    return exponent.x < 0 ? wide_divide(widen(1), power) : power;
}

INLINE wide wide_uniform_at(long key, long position) {
    const random_bits x = threefry(key, position);
    return wide_from_long((long)x.a << 21 | x.b >> 11) * 0x1p-53f;
}

static wide wide_load(ulong bits) {
    const int exponent = bits >> 52 & 0x7FF;
    const long fraction = bits & 0xFFFFFFFFFFFFFL, digits = fraction | 1L << 52;
    const float high = digits, low = digits - (long)high;
    wide size = wide_tidy(ldexp(high, exponent - 1075), ldexp(low, exponent - 1075));
    if (exponent == 0x7FF) size = widen(fraction ? NAN : INFINITY);
    return bits >> 63 ? -size : size;
}

static ulong wide_store(wide a) {
    const ulong sign = (ulong)(as_uint(a.x) >> 31) << 63;
    if (!isfinite(a.x)) return sign | 0x7FFUL << 52 | (ulong)(a.x != a.x) << 51;
    if (a.x == 0) return sign;
    const int shift = 60 - ilogb(a.x);
    const ulong digits = abs((long)ldexp(a.x, shift) + (long)ldexp(a.y, shift));
    const int top = 63 - clz(digits);
    return sign | (ulong)(top - shift + 1023) << 52 | (digits >> (top - 52) & 0xFFFFFFFFFFFFFL);
}
