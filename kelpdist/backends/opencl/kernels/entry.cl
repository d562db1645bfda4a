/* Calls a kernel, whose words in the argument buffer start at `at`: each operand's offset, then the
 * sizes.
 *
 * In a launch that has members, the words begin with a table of where each work-group's member has
 * its own. Ahead of those stands the number of the case that picks the member's buffers.
 *
 * `failed` holds the `at` of the first check that met bad input. After that no kernel runs, so the
 * variables keep their values, and the host finds the bad input as it was. */
__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
KERNEL_entry(Words words, int at, __global int *failed, BUFFERS) {
    Words own = words + at;
    CHOICE
#if CHECKS
    if (KERNEL(ARGUMENTS)) atomic_cmpxchg(failed, INT_MAX, at);
#elif SHARED_BYTES
    __local long4 shared[(SHARED_BYTES + 31) / 32];
    if (*failed == INT_MAX) KERNEL(ARGUMENTS, (__local void *)shared);
#else
    if (*failed == INT_MAX) KERNEL(ARGUMENTS);
#endif
}
