/* sums[k, :] adds up rows[i / repeats, :] for i = firsts[k], nexts[i] and so on, as numpy would. */
INLINE void KERNEL(Words args, __global const T *rows, __global const long *firsts,
                   __global const long *nexts, __global T *sums) {
    const word count = args[0], width = args[1], repeats = args[2];
    const Share share = my_share(count, width);
    EACH_LINE(share) {
        __global T *sum = sums + line * width;
        for (word i = firsts[line]; i >= 0; i = nexts[i]) {
            __global const T *row = rows + quotient(i, repeats) * width;
            if (i == firsts[line]) {
                EACH_COLUMN(share) sum[column] = 0 + row[column];
            } else {
                EACH_COLUMN(share) sum[column] += row[column];
            }
        }
    }
}
