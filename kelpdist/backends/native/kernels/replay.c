/* Runs a script: the number of launches, and for each its kernel, argument count and arguments.
 * Returns 0, or the number (from 1) of the launch that failed, after which none ran.
 *
 * Subnormal numbers count as zero meanwhile. They cost a hundred cycles each, and optimizer slots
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

word KERNEL(const word *script) {
    const uint64_t mode = GET_FLOAT_MODE();
    SET_FLOAT_MODE(mode | FLUSH_SUBNORMALS);
    const word *launch = script + 1;
    word failed = 0;
    for (word number = 1; number <= script[0] && !failed; number++) {
        if (((word(*)(const word *))launch[0])(launch + 2)) failed = number;
        launch += 2 + launch[1];
    }
    SET_FLOAT_MODE(mode);
    return failed;
}
