/* Calls a kernel, whose words in the argument buffer start at `at`: each operand's offset, then the
 * sizes.
 *
 * `failed` holds the `at` of the first check that met bad input. After that no kernel runs, so the
 * variables keep their values, and the host finds the bad input as it was. */
__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
KERNEL_entry(Words words, int at, __global int *failed, BUFFERS) {
    Words own = words + at;
#if CHECKS
    if (KERNEL(ARGUMENTS)) atomic_cmpxchg(failed, INT_MAX, at);
#elif SHARED_BYTES
    __local long4 shared[(SHARED_BYTES + 31) / 32];
    if (*failed == INT_MAX) KERNEL(ARGUMENTS, (__local void *)shared);
#else
    if (*failed == INT_MAX) KERNEL(ARGUMENTS);
#endif
}
