/* Double-float arithmetic, which stands in for float64 on a device without it. A `dfloat` is the
 * unevaluated sum of two floats (Dekker 1971), which has about 46 bits and a float's range. In
 * memory it is a real float64, so the host and other ranks see no difference. */
typedef float2 dfloat;

INLINE dfloat df_from_float(float x) { return (dfloat)(x, 0); }
INLINE float df_to_float(dfloat a) { return a.x; }

/* Fast two-sum, for |high| >= |low|. An infinity must not turn into NaN on the way. */
INLINE dfloat df_normalize(float high, float low) {
    const float sum = high + low;
    if (!isfinite(high) || !isfinite(sum)) return df_from_float(isnan(sum) ? high : sum);
    return low == 0 ? df_from_float(high) : (dfloat)(sum, low - (sum - high));
}

INLINE dfloat df_add(dfloat a, dfloat b) {
    const float2 sums = a + b, seen = sums - a, lost = (a - (sums - seen)) + (b - seen);
    const dfloat rough = df_normalize(sums.x, lost.x + sums.y);
    return df_normalize(rough.x, rough.y + lost.y);
}

INLINE dfloat df_multiply(dfloat a, dfloat b) {
    const float product = a.x * b.x;
    return df_normalize(product, fma(a.x, b.x, -product) + (a.x * b.y + a.y * b.x));
}

INLINE dfloat df_negative(dfloat a) { return -a; }
INLINE dfloat df_abs(dfloat a) { return signbit(a.x) ? -a : a; }
INLINE dfloat df_subtract(dfloat a, dfloat b) { return df_add(a, -b); }
INLINE dfloat df_square(dfloat a) { return df_multiply(a, a); }

static dfloat df_divide(dfloat a, dfloat b) {
    const float rough = a.x / b.x;
    return df_normalize(rough, df_subtract(a, df_multiply(b, df_from_float(rough))).x / b.x);
}

static dfloat df_sqrt(dfloat a) {
    const float rough = sqrt(a.x);
    return df_normalize(rough, df_subtract(a, df_square(df_from_float(rough))).x / (2 * rough));
}

/* A float that compares with 0 as `a` does with `b`. */
INLINE float df_compare(dfloat a, dfloat b) { return a.x == b.x ? a.y - b.y : a.x - b.x; }
INLINE dfloat df_maximum(dfloat a, dfloat b) { return df_compare(a, b) > 0 || isnan(a.x) ? a : b; }
INLINE dfloat df_minimum(dfloat a, dfloat b) { return df_compare(a, b) < 0 || isnan(a.x) ? a : b; }

INLINE dfloat df_floor(dfloat a) {
    const float whole = floor(a.x);
    return df_normalize(whole, whole == a.x ? floor(a.y) : 0);
}

INLINE dfloat df_ceil(dfloat a) { return -df_floor(-a); }

INLINE dfloat df_float_mod(dfloat a, dfloat b) {
    return df_subtract(a, df_multiply(df_floor(df_divide(a, b)), b));
}

INLINE dfloat df_from_long(long n) {
    /* A float holds each of these three parts exactly. */
    const float high = n & -(1L << 48), middle = n & 0xFFFFFF000000L, low = n & 0xFFFFFF;
    return df_add(df_normalize(high, middle), df_from_float(low));
}

INLINE long df_to_long(dfloat a) {
    const dfloat whole = a.x < 0 ? df_ceil(a) : df_floor(a);
    return (long)whole.x + (long)whole.y;
}

/* Whole powers keep all their bits, which Adam's 1 - beta^step needs. */
static dfloat df_pow(dfloat base, dfloat exponent) {
    if (exponent.y != 0 || exponent.x != floor(exponent.x) || !(fabs(exponent.x) < 0x1p31f)) {
        const float rough = pow(base.x, exponent.x);
        return df_normalize(rough, rough * exponent.x * (base.y / base.x));
    }
    dfloat power = df_from_float(1);
    for (uint bits = fabs(exponent.x); bits; bits >>= 1, base = df_square(base))
        if (bits & 1) power = df_multiply(power, base);
    return exponent.x < 0 ? df_divide(df_from_float(1), power) : power;
}

INLINE dfloat df_uniform_at(long key, long position) {
    const random_bits x = threefry(key, position);
    return df_from_long((long)x.a << 21 | x.b >> 11) * 0x1p-53f;
}

static dfloat df_load(ulong bits) {
    const int exponent = bits >> 52 & 0x7FF;
    const long fraction = bits & 0xFFFFFFFFFFFFFL, digits = fraction | 1L << 52;
    const float high = digits, low = digits - (long)high;
    dfloat size = df_normalize(ldexp(high, exponent - 1075), ldexp(low, exponent - 1075));
    if (exponent == 0x7FF) size = df_from_float(fraction ? NAN : INFINITY);
    return bits >> 63 ? -size : size;
}

static ulong df_store(dfloat a) {
    const ulong sign = (ulong)(as_uint(a.x) >> 31) << 63;
    if (!isfinite(a.x)) return sign | 0x7FFUL << 52 | (ulong)(a.x != a.x) << 51;
    if (a.x == 0) return sign;
    const int shift = 60 - ilogb(a.x);
    const ulong digits = abs((long)ldexp(a.x, shift) + (long)ldexp(a.y, shift));
    const int top = 63 - clz(digits);
    return sign | (ulong)(top - shift + 1023) << 52 | (digits >> (top - 52) & 0xFFFFFFFFFFFFFL);
}
