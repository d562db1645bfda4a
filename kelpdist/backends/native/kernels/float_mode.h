/* In kernels, subnormal numbers count as zero. They cost a hundred cycles each, and optimizer slots
 * decay into them wherever a gradient stays zero. */
#if defined(__x86_64__)
#define GET_FLOAT_MODE() __builtin_ia32_stmxcsr()
#define SET_FLOAT_MODE(mode) __builtin_ia32_ldmxcsr(mode)
#define FLUSH_SUBNORMALS 0x8040
#elif defined(__aarch64__)
#define GET_FLOAT_MODE() ({ uint64_t now; __asm__ volatile("mrs %0, fpcr" : "=r"(now)); now; })
#define SET_FLOAT_MODE(mode) __asm__ volatile("msr fpcr, %0" : : "r"(mode))
#define FLUSH_SUBNORMALS (1 << 24)
#else
#define GET_FLOAT_MODE() 0
#define SET_FLOAT_MODE(mode) (void)(mode)
#define FLUSH_SUBNORMALS 0
#endif
