/* rows[o, i, :] = table[o, indices[o, i], :], for a table of [outer, length, inner]. The indices
 * of each `o` begin `pitch` after those of the one before; with a pitch of 0, all have the same. */
INLINE void KERNEL(Words args, __global const T *table, __global const long *indices,
                   __global T *rows) {
    const word outer = args[0], length = args[1], inner = args[2], count = args[3], pitch = args[4];
    const Share share = my_share(outer * count, inner);
    EACH_LINE(share) {
        word o = line;
        const word i = next_digit(&o, count), index = indices[o * pitch + i];
        EACH_COLUMN(share)
            rows[line * inner + column] = table[(o * length + index) * inner + column];
    }
}
