/* Spin-waiting. After a few turns it yields, because the awaited thread may need this very core. */
#include <sched.h>
#include <time.h>

INLINE word microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000L + now.tv_nsec / 1000;
}

INLINE void spin_pause(word turn) {
    if (turn >= 32) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
