/* Vectors of T as wide as the processor's, for kernels that must say what stays in registers.
 * The flag -DVECTOR_BYTES=16 or 32 chooses narrower ones. */
#if defined(__AVX512F__)
#define WIDEST_VECTOR 64
#elif defined(__AVX__)
#define WIDEST_VECTOR 32
#else
#define WIDEST_VECTOR 16
#endif
#ifndef VECTOR_BYTES
#define VECTOR_BYTES WIDEST_VECTOR
#endif
#if VECTOR_BYTES > WIDEST_VECTOR || VECTOR_BYTES < 16 || VECTOR_BYTES & (VECTOR_BYTES - 1)
#error "VECTOR_BYTES must be 16, 32 or 64, and no more than this processor's vectors hold."
#endif

enum { LANES = VECTOR_BYTES / sizeof(T) };
typedef T vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));
/* A vector's bits. A comparison sets all of a lane's, or none. */
typedef uint64_t mask __attribute__((vector_size(VECTOR_BYTES)));

#define VECTOR_AT(address) (*(vector *)(address))
#define ROLLED _Pragma("GCC unroll 1")
/* What is OUTLINED is built once, and not again for each caller's constants. */
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#define OUTLINED __attribute__((noinline)) static
#else
#define UNROLLED _Pragma("GCC unroll 16")
#define OUTLINED __attribute__((noipa)) static
#endif

INLINE vector splat(T x) { return x - (vector){0}; }

/* a * b + c, rounded once where the processor can. The compiler may not contract by itself. */
INLINE vector multiply_add(vector a, vector b, vector c) {
#if defined(__FMA__)
    if (sizeof(T) == 4) __asm__("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    else __asm__("vfmadd231pd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
#elif defined(__aarch64__)
    if (sizeof(T) == 4) __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
    else __asm__("fmla %0.2d, %1.2d, %2.2d" : "+w"(c) : "w"(a), "w"(b));
#else
    c += a * b;
#endif
    return c;
}
