/* What every kernel may use. A kernel is `word KERNEL(const word *args)`: its arguments are
 * sizes and addresses, and it returns 0, or 1 if its input was bad. */
#include <stdint.h>

typedef int64_t word;

#define INLINE static inline __attribute__((always_inline))

#define INFINITY __builtin_inff()

/* A processor without FMA rounds twice, since emulating it is far too slow. It gets other bits. */
#if defined(__FMA__) || defined(__aarch64__)
#define HAS_FMA 1
#define MULTIPLY_ADD(a, b, c) __builtin_fmaf(a, b, c)
#define MULTIPLY_ADD_DOUBLE(a, b, c) __builtin_fma(a, b, c)
#else
#define HAS_FMA 0
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#define MULTIPLY_ADD_DOUBLE MULTIPLY_ADD
#endif

/* Promises that the passes of the next loop do not depend on each other. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

/* The thread pool, as two of a kernel's arguments. `parallel_for` returns when `work` has been
 * called for each task. Which thread takes a task must not change what it computes. */
typedef void TaskFunction(const void *job, word task, word thread);
typedef struct {
    void (*run_tasks)(word threads, word tasks, TaskFunction *work, const void *job);
    word threads;
} ThreadPool;

INLINE void parallel_for(ThreadPool pool, word tasks, TaskFunction *work, const void *job) {
    pool.run_tasks(pool.threads, tasks, work, job);
}

/* Stacks of matrices ("planes") with any strides. Their description is the number of stacking
 * axes and the size of each, and then for each operand its address, two words about one plane,
 * and its stride along each stacking axis. */
INLINE const word *operand(const word *stack, int k) {
    return stack + 1 + stack[0] + k * (3 + stack[0]);
}

__attribute__((noinline, unused)) static word plane_offset(const word *stack, int k, word plane) {
    word offset = 0;
    for (word axis = stack[0] - 1; axis >= 0; axis--) {
        offset += plane % stack[1 + axis] * operand(stack, k)[3 + axis];
        plane /= stack[1 + axis];
    }
    return offset;
}

#define PLANE(T, stack, k, plane) \
    ((T *)operand(stack, k)[0] + (plane ? plane_offset(stack, k, plane) : 0))
#define DOWN(stack, k) operand(stack, k)[1]
#define ACROSS(stack, k) operand(stack, k)[2]

/* A NaN on either side wins, as in numpy. */
#define LARGER(a, b) (((a) > (b)) | ((a) != (a)) ? (a) : (b))
#define SMALLER(a, b) (((a) < (b)) | ((a) != (a)) ? (a) : (b))
#define CEILING(a, b) (((a) + (b) - 1) / (b))
#define SUM(a, b) ((a) + (b))
#define PRODUCT(a, b) ((a) * (b))

INLINE int any_outside(const int64_t *indices, word count, word limit) {
    int outside = 0;
    for (word i = 0; i < count; i++) outside |= (uint64_t)indices[i] >= (uint64_t)limit;
    return outside;
}

/* The id eight places on. A large table is not in the cache, so that row is prefetched. */
INLINE word id_ahead(const int64_t *ids, word at, word count) {
    return ids[at + 8 < count && ids[at + 8] >= 0 ? at + 8 : at];
}

INLINE void prefetch_row(const void *row, word bytes) {
    /* The hardware prefetcher takes over further on in a row. */
    for (word at = 0; at < bytes && at < 512; at += 64) __builtin_prefetch((const char *)row + at);
}

/* A command buffer is the number of launches, and for each its kernel, argument count and
 * arguments. Returns 0, or the number (from 1) of the launch that failed, after which none ran. */
INLINE word run_commands(const word *commands) {
    const word *launch = commands + 1;
    for (word number = 1; number <= commands[0]; number++, launch += 2 + launch[1])
        if (((word(*)(const word *))launch[0])(launch + 2)) return number;
    return 0;
}
