/* Reduces `count` rows, which are `down` apart, to one number each. */
__attribute__((noinline)) static void KERNEL_rows(const T *x, word count, word down, word columns,
                                                  T *results) {
    for (word r = 0; r < count; r++) results[r] = FINISH(KERNEL_line(x + r * down, columns, START));
}
