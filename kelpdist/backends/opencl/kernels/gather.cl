/* rows[o, i, :] = table[o, indices[i], :], for a table of [outer, length, inner]. */
INLINE void KERNEL(Words args, __global const T *table, __global const long *indices,
                   __global T *rows) {
    const word outer = args[0], length = args[1], inner = args[2], count = args[3];
    const Share share = my_share(outer * count, inner);
    EACH_LINE(share) {
        word o = line;
        const word index = indices[next_digit(&o, count)];
        EACH_COLUMN(share)
            rows[line * inner + column] = table[(o * length + index) * inner + column];
    }
}
