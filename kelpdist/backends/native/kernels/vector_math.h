/* The functions that primitives' expressions call, for float and double alike. */

#define BY_TYPE(x, for_float, for_double) _Generic((x) + 0.0f, float: for_float, default: for_double)
#define OURS(name, x) BY_TYPE(x, name##_float, name##_double)(x)
#define IN_DOUBLE(name, x) BY_TYPE(x, (float)name##_double(x), name##_double(x))
/* Only for what has one right answer, on which all processors and C libraries agree. */
#define EXACT(name, x) BY_TYPE(x, __builtin_##name##f(x), __builtin_##name(x))

#define exp(x) OURS(exp, x)
#define expm1(x) OURS(expm1, x)
#define log(x) OURS(log, x)
#define log1p(x) OURS(log1p, x)
#define tanh(x) OURS(tanh, x)
#define erf(x) OURS(erf, x)
#define sin(x) OURS(sin, x)
#define cos(x) OURS(cos, x)
#define tan(x) OURS(tan, x)
#define pow(x, y) BY_TYPE(x, pow_float, pow_double)(x, y)

#define asin(x) IN_DOUBLE(asin, x)
#define acos(x) IN_DOUBLE(acos, x)
#define atan(x) IN_DOUBLE(atan, x)
#define sinh(x) IN_DOUBLE(sinh, x)
#define cosh(x) IN_DOUBLE(cosh, x)
#define asinh(x) IN_DOUBLE(asinh, x)
#define acosh(x) IN_DOUBLE(acosh, x)
#define atanh(x) IN_DOUBLE(atanh, x)

#define sqrt(x) EXACT(sqrt, x)
#define fabs(x) EXACT(fabs, x)
#define floor(x) EXACT(floor, x)
#define ceil(x) EXACT(ceil, x)
#define rint(x) EXACT(rint, x)
#define fmod(x, y) BY_TYPE(x, __builtin_fmodf(x, y), __builtin_fmod(x, y))

/* A float's cast to an integer type. C leaves it undefined out of range, and x86 and ARM disagree
 * there. This one stops at the type's limits, and makes 0 of NaN. */
#define SATURATED(type, x, low, high) \
    ((x) >= (high) ? (type)(high) : (x) > (low) ? (type)(x) : (x) == (x) ? (type)(low) : 0)
