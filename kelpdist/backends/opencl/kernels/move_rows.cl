/* Copies the rows of a table that `ids` lists, out of it or INTO_TABLE. Padding is left out. */
INLINE void KERNEL(Words args, __global const T *source, __global const long *ids,
                   __global T *target) {
    const word width = args[1];
    const Share share = my_share(args[0], width);
    EACH_LINE(share) {
        const word id = ids[line], from = INTO_TABLE ? line : id, to = INTO_TABLE ? id : line;
        if (id < 0) continue;
        EACH_COLUMN(share) target[to * width + column] = source[from * width + column];
    }
}
