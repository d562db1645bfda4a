/* sums[places[i], :] += rows[i / repeats, :], with no pass to clear the sums first.
 *
 * As in scatter_add.cl, each of `shards` owners adds its own, in numpy's order. */
INLINE void KERNEL(Words args, __global const T *rows, __global const long *places,
                   __global const long *firsts, __global T *sums) {
    const word count = args[0], width = args[1], repeats = args[2], shards = args[3];
    const Share share = my_share(shards, width);
    EACH_LINE(share) {
        for (word i = 0; i < count; i++) {
            const word place = places[i];
            if (place < 0 || (place & (shards - 1)) != line) continue;
            __global const T *row = rows + quotient(i, repeats) * width;
            __global T *sum = sums + place * width;
            if (firsts[place] == i) {
                EACH_COLUMN(share) sum[column] = 0 + row[column];
            } else {
                EACH_COLUMN(share) sum[column] += row[column];
            }
        }
    }
}
