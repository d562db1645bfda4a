/* What every kernel may use. A kernel is `void KERNEL(Words args, operands...)`, where `args` are
 * its sizes; entry.cl calls it. One that checks input returns whether that was bad.
 *
 * A GPU wants many small work-items, and a processor a few with vectorized loops. So a work-item
 * takes up to RUN elements, and works on up to LANES at once. On a GPU both are 1. */
#pragma OPENCL FP_CONTRACT OFF

#ifdef NO_FLOAT64
#define double this_device_has_no_float64
#else
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define int8_t char
#define int16_t short
#define int32_t int
#define int64_t long
#define uint8_t uchar
#define uint32_t uint
#define uint64_t ulong

typedef long word;
typedef __global const word *Words;

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

/* Promises that the passes of the next loop do not depend on each other. One vector a pass is
 * as fast as several, and far quicker to compile. A SCALAR loop is not worth that time. */
#if RUN > 1 && defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed"
#define INDEPENDENT \
    _Pragma("clang loop vectorize(assume_safety) interleave_count(1) unroll(disable)")
#define SCALAR _Pragma("clang loop vectorize(disable) unroll(disable)")
#else
#define INDEPENDENT
#define SCALAR
#endif

#define MULTIPLY_THEN_ADD(a, b, c) ((a) * (b) + (c))
#if HAS_FMA
#define MULTIPLY_ADD(a, b, c) fma(a, b, c)
#else
#define MULTIPLY_ADD MULTIPLY_THEN_ADD
#endif

/* For float_math.h. Oclgrind knows only OpenCL's own spelling. */
#define __builtin_copysignf copysign

/* A NaN on either side wins, as in numpy. */
#define LARGER(a, b) (((a) > (b)) | ((a) != (a)) ? (a) : (b))
#define SMALLER(a, b) (((a) < (b)) | ((a) != (a)) ? (a) : (b))
#define SUM(a, b) ((a) + (b))
#define PRODUCT(a, b) ((a) * (b))

/* A float as an integer, which stops at its type's limits. NaN becomes 0. */
#define SATURATED(type, x, low, high) \
    ((x) >= (high) ? (type)(high) : (x) > (low) ? (type)(x) : (x) == (x) ? (type)(low) : 0)

#define JOINED(a, b) a##b
#define VECTOR(type, width) JOINED(type, width)

/* A GPU's memory reaches its rate only if each work-item has several loads under way. So it reads
 * `count` elements at once, of those that are `step` apart within the next `length`. */
#define UP_TO_FOUR(length, step) \
    (1 + ((step) < (length)) + (2 * (step) < (length)) + (3 * (step) < (length)))
#define READ_AHEAD(T, at, step, count)                     \
    (VECTOR(T, 4))((at)[0], (T)(count > 1 ? (at)[step] : 0), \
                   (T)(count > 2 ? (at)[2 * (step)] : 0), (T)(count > 3 ? (at)[3 * (step)] : 0))

/* For numbers that are not negative. GPUs divide in software, and 32 bits several times faster. */
INLINE word quotient(word a, word b) {
    return a < b ? 0 : a >> 32 ? a / b : (word)((uint)a / (uint)b);
}

/* Takes the last digit off a number whose digits each have a base of their own. */
INLINE word next_digit(word *number, word base) {
    const word rest = quotient(*number, base), digit = *number - rest * base;
    *number = rest;
    return digit;
}

/* A work-item's part of `lines` lines of `width` elements. `Style.items` counts the parts. */
typedef struct {
    word line, end_line, first, end;
} Share;

INLINE Share share_of(word item, word lines, word width) {
    const word first = next_digit(&item, (width + RUN - 1) / RUN) * RUN;
    const word height = RUN > 1 ? max(RUN / width, (word)1) : 1, line = item * height;
    const Share share = {line, min(line + height, lines), first,
                         RUN > 1 ? min(first + RUN, width) : first + 1};
    return share;
}

/* A kernel that finds its work by these two can share a launch with others. See binding.py. */
INLINE word my_item(void) { return get_global_id(0); }
#define my_share(lines, width) share_of(my_item(), lines, width)

#define EACH_LINE(share) for (word line = share.line; line < share.end_line; line++)
#define EACH_COLUMN(share) INDEPENDENT for (word column = share.first; column < share.end; column++)
#define EACH_BUNCH(share)                                                                       \
    for (word column = share.first, lanes;                                                      \
         lanes = LANES > 1 ? min(share.end - column, (word)LANES) : 1, column < share.end;      \
         column += LANES)
#define EACH_LANE INDEPENDENT for (word l = 0; l < lanes; l++)
